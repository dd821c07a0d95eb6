"""A kernel given as CUDA C++, compiled when a lowering first needs it."""

import dataclasses
import functools
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

from jaxplug._code import c_types, entry, portability, probes, ptx, ptxas, variables
from jaxplug._code.binary import Image
from jaxplug._code.choice import COMPILERS, Choice
from jaxplug._code.code import Architectures, Build, Code
from jaxplug._code.compilation import Compilation
from jaxplug._code.declarations import Scope
from jaxplug._code.demangle import demangle
from jaxplug._code.diagnostics import Rejection
from jaxplug._code.entry import Entry, Parameter, Signature
from jaxplug._code.lookup import Lookup
from jaxplug._code.unit import SUFFIX_FILE, Unit
from jaxplug._core import cache
from jaxplug._core.errors import CompileError

# Cached tunings know the default as "nvrtc".
_COMPILER_IN_DIGEST = {None: "nvrtc", "nvrtc": "nvrtc alone", "nvcc": "nvcc"}
_OUR_FILES = (SUFFIX_FILE, "__nv_name_map")


class Source(Code):
    _is_for_the_simulator = False

    def __init__(
        self, unit: Unit, name: str, architectures: Architectures, compiler: str | None
    ) -> None:
        self.name = name
        spelled = _COMPILER_IN_DIGEST[compiler]
        self.digest = cache.key(unit.fingerprint, name, repr(architectures), spelled)
        self._unit, self._architectures, self._compiler = unit, architectures, compiler
        self._choice = Choice(unit, compiler)
        self._lookup = Lookup(unit, name)
        self._builds: dict[Architectures, Build] = {}
        self._uses: dict[str, variables.Use] = {}
        self._family = variables.family(cache.key(unit.identity, spelled))
        if "<" in name:
            self._family.instances.add(name)

    def __reduce__(self) -> tuple[object, ...]:
        return Source, (self._unit, self.name, self._architectures, self._compiler)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Source) or self is other:
            return self is other
        # The digest does not cover a header that only the compiler could name.
        is_whole = not any(s._choice.has_unforeseen_headers for s in (self, other))
        return is_whole and (self.digest, self._family) == (other.digest, other._family)

    __hash__ = Code.__hash__

    def known_signatures(self) -> Sequence[Signature]:
        return self._lookup.signatures

    def authored(self) -> Sequence[bytes]:
        return self._unit.authored()

    def declared_parameters(self) -> Sequence[Sequence[Parameter]]:
        return [d.parameters for d in self._lookup.declarations if d.parameters]

    def parameter_name(self, index: int) -> str | None:
        lists = [declaration.parameters or () for declaration in self._lookup.declarations]
        return lists[0][index].name if len(lists) == 1 and index < len(lists[0]) else None

    def compiler_version(self) -> str:
        return COMPILERS[self._compiler][0].version()

    @functools.cached_property
    def as_ptx(self) -> Code:
        named = self._architectures or (portability.MOST_CAPABLE,)
        architecture = max(named, key=lambda name: ("_90" in name, name))
        unit = dataclasses.replace(self._unit, options=(*self._unit.options, "-lineinfo"))
        same = Source(unit, self.name, (architecture.replace("sm_", "compute_"),), self._compiler)
        same._is_for_the_simulator = True
        return same

    def build(self, named: Architectures, present: Architectures) -> Build:
        wanted = named or self._architectures or present
        if wanted not in self._builds:
            attempt = functools.partial(self._build_all, wanted=wanted)
            self._builds[wanted] = self._choice.build(self.name, attempt)
        return self._builds[wanted]

    def ask(self, build: Build, questions: Sequence[str], suffix: str = "") -> list[str]:
        """How the compiler spells each type in `questions`, after the declarations in `suffix`.

        Names in both are looked up as from inside the kernel's own namespace.
        """
        return self._ask(build, self._lookup.scope_of(build.entries[0]), questions, suffix)

    def ask_globally(self, build: Build, questions: Sequence[str], suffix: str = "") -> list[str]:
        """As `ask`, for names that the compiler spelled, which a nearer name must not hide."""
        return self._ask(build, (), questions, suffix)

    def variables_used(self, build: Build, kernel: Entry) -> variables.Use:
        return self._uses.get(kernel.symbol, variables.Use())

    def check_variables(self, build: Build, launch: variables.Launch) -> None:
        wanted = next((key for key, known in self._builds.items() if known is build), None)
        self._family.check(launch, wanted)

    def _ask(self, build: Build, scope: Scope, questions: Sequence[str], suffix: str) -> list[str]:
        virtual = build.images[0].architecture.replace("sm_", "compute_")
        text, _ = self._choice.chosen.compile(virtual, *probes.pose(questions, scope, suffix))
        return probes.answers(ptx.read_entries(text))

    def _build_all(self, compilation: Compilation, wanted: Architectures) -> Build:
        architectures = wanted or portability.PORTABLE
        with ThreadPoolExecutor() as pool:
            futures = {a: pool.submit(self._build_one, compilation, a) for a in architectures}
        built = {}
        for architecture in sorted(futures, key=lambda name: name != portability.MOST_CAPABLE):
            try:
                built[architecture] = futures[architecture].result()
            except Rejection as rejection:
                rejection.architecture = architecture
                if wanted or not built:
                    raise
                if not portability.lacks_feature(compilation, architecture, rejection):
                    raise
        kept = [built[name] for name in architectures if name in built]
        images, texts, tables = zip(*kept, strict=True)
        entries = entry.common(tables)
        if not entries:
            raise CompileError(
                "the kernel's parameters differ between architectures. Pass one arch."
            )
        options = ptxas.options_among(self._unit.options)
        pairs = list(zip(images, texts, strict=True))
        if not wanted:
            pairs += portability.further_images({i.architecture: t for i, t in pairs}, options)
        listings = [(i.architecture, ptxas.Listing(t, options)) for i, t in pairs if not i.is_ptx]
        images = tuple(image for image, _ in pairs)
        if not self._is_for_the_simulator:
            images = tuple(map(portability.for_old_drivers, images))
        return Build(images, entries, listings=tuple(listings))

    def _build_one(
        self, compilation: Compilation, architecture: str
    ) -> tuple[Image, str, list[Entry]]:
        # PTX is assembled too, since only that shows whether its instructions exist.
        real = architecture.replace("compute_", "sm_")
        text, cubin, found = self._compile_and_identify(compilation, real)
        use = variables.used_by(text, {kernel.symbol for kernel in found})
        if use.named:
            text, cubin, found = self._shared(compilation, real, found) or (text, cubin, found)
        for kernel in found:
            self._uses[kernel.symbol] = self._uses.get(kernel.symbol, use) | use
        try:
            image = ptx.read_image(text)
        except ValueError as error:
            raise CompileError(f"{self.name} cannot be loaded: {error}") from None
        image = Image(architecture, cubin) if real == architecture else image
        return image, text, [self._lookup.annotated(kernel) for kernel in found]

    def _compile_and_identify(
        self, compilation: Compilation, architecture: str
    ) -> tuple[str, bytes, list[Entry]]:
        questions = [f"decltype(&{self.name})", f"jaxplug_address<&{self.name} >"]
        instances, suffix = probes.pose(questions, self._lookup.scope)
        try:
            text, cubin = compilation.compile(
                architecture, [self._lookup.address, *instances], suffix
            )
            return text, cubin, _identify(ptx.read_entries(text), self.name)
        except Rejection as rejection:
            if not any(error.file in _OUR_FILES for error in rejection.errors):
                raise
            failure = rejection
        # The name is overloaded, unqualified or wrong, or the source is at fault as well.
        text, cubin = compilation.compile(architecture, [])
        entries = ptx.read_entries(text)
        is_template = any(d.is_template for d in self._lookup.declarations)
        if is_template and "<" in self.name and not any(e.answers_to(self.name) for e in entries):
            failure.advice = "Give a template with its namespace, and with each of its arguments."
            raise failure
        templates = [f"{name}<...>, given its arguments" for name in self._lookup.templates()]
        return text, cubin, entry.find(entries, self.name, templates)

    def _shared(
        self, compilation: Compilation, architecture: str, found: Sequence[Entry]
    ) -> tuple[str, bytes, list[Entry]] | None:
        """The kernels in a binary without probes, which the source's other kernels get too."""

        def compiles(names: Sequence[str]) -> tuple[str, bytes] | None:
            addresses = [Lookup(self._unit, name).address for name in names]
            try:
                return compilation.compile(architecture, addresses)
            except Rejection:
                return None

        family = self._family
        with family.lock:
            if not any(self.name in names or "<" not in self.name for names in family.generations):
                family.generations.append(tuple(sorted(family.instances.copy())))
        for names in family.generations:
            # An instance that does not compile must not keep the others apart.
            compiled = compiles(names) or compiles([name for name in names if compiles([name])])
            if compiled is None:
                continue
            there = {_spelled(kernel): kernel for kernel in ptx.read_entries(compiled[0])}
            if all(_spelled(kernel) in there for kernel in found):
                kernels = [
                    dataclasses.replace(there[_spelled(k)], signature=k.signature) for k in found
                ]
                return *compiled, kernels
        return None


def _spelled(kernel: Entry) -> str:
    """What identifies a kernel across binaries, whose private scopes have different names."""
    return entry.as_written(demangle(kernel.symbol))


def _identify(entries: Sequence[Entry], name: str) -> list[Entry]:
    """Picks the kernel whose type and address the probes spell out."""
    function_type, address = probes.answers(entries)
    types = probes.as_parameter_types(function_type)
    spelled = address.removeprefix("jaxplug_address<").removesuffix(">").strip().removeprefix("&")
    if spelled.startswith("(") and spelled.endswith(")"):
        spelled = c_types.split_call(spelled[1:-1].removeprefix("void "))[0]
    found = [e.typed(types) for e in entries if e.signature.name == spelled]
    return found or entry.find(entries, name)
