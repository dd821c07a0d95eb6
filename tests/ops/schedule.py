"""The order of kernels and collectives in a compiled program."""

import re


def letters(text, target, collectives, *, kernel, blocking):
    """`kernel` for each call of `target`; ( and ) for a collective's start and end, or `blocking`.

    `target` is the start of the quoted name, and `collectives` a pattern for the opcodes.
    """
    wrappers = re.findall(rf"^(%\S+) \((?:(?!\n}}).)*?{target}", text, re.M | re.S)
    result = ""
    for line in text[text.index("\nENTRY") :].splitlines():
        called = re.search(r"calls=(%[\w.-]+)", line)
        if target in line or (called and called[1] in wrappers):
            result += kernel
        elif found := re.search(rf" (?:{collectives})(-start|-done)?\(", line):
            result += {"-start": "(", "-done": ")", None: blocking}[found[1]]
    return result
