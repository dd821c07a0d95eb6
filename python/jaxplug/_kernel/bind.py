"""Holds a call and its launch against a built kernel, whether a GPU or the simulator runs it."""

from jaxplug._call import binding, plan
from jaxplug._call.batching import Batching
from jaxplug._call.call import Call
from jaxplug._call.invoke import errors_of
from jaxplug._code.code import Build, Code
from jaxplug._code.entry import Entry
from jaxplug._code.reflection import Reflection
from jaxplug._kernel import constants, limits
from jaxplug._kernel.launch import evaluated


def bind(
    call: Call, launch: plan.Launch, batching: Batching, code: Code, build: Build
) -> tuple[Entry, plan.Bound]:
    """Returns the overload that the call chooses, and all that its launch plan is written from."""
    reflection = Reflection(code, build)
    entry, parameters = binding.bind(call, reflection)
    symbols = constants.bind(call, entry, reflection)
    with errors_of(code.name):
        launch = evaluated(launch, reflection)
        limits.check(launch, batching, entry)
    return entry, plan.Bound(call, build.digest, entry.symbol, parameters, symbols, launch)
