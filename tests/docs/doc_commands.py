"""Decides which of the commands in the docs can run with no GPU and no cluster.

A command is known by its program. One that is in neither table fails the test until it is added.
Pages need no markers, but a command with an UPPERCASE placeholder or a comment `# needs ...` is
never run.
"""

import re
import shlex

SHELLS = ("sh", "bash", "shell")

RUN = [
    r"gpuslice(-agent|-keeper|-mps)?( |$)",
    r"gpuslice-plugin --(help|version)",
    r"sim-control ",
    r"helm (template|lint|package|show) ",
    r"(cat|cd|echo|export|grep|head|ls|mkdir|sleep|tail|true|wait)( |$)",
]
NOT_RUN = {
    "it needs a cluster": [r"kubectl ", r"helm ", r"gpuslice-plugin", r"(gcloud|eksctl|k3s) "],
    "it needs a GPU": [
        r"nvidia-",
        r"nvcc ",
        r"(modprobe|rmmod|mknod) ",
        r"conformance_test --real",
    ],
    "it needs a network or a server": [r"(docker|buildah|curl|git clone|pip|promtool) "],
    "it changes the machine": [r"(ldconfig|apt|apt-get|dpkg|systemctl|journalctl|rm|reboot)( |$)"],
    "tests/packaging does the same": [r"tar ", r"cmake ", r"sha256sum ", r"(cc|c\+\+) "],
    "it builds or tests the project": [
        r"make( |$)",
        r"(python3? -m )?pytest",
        r"ctest ",
        r"(scripts|tests|\.ci|bench)/",
        r"python3? bench/",
        r"\w+_test( |$)",
    ],
}


class UnknownCommandError(Exception):
    pass


def commands(text):
    """Returns the commands of a block, each with its continuation lines and here-document."""
    lines = r"^ *[^#\s](?:.*[\\|]\n)*"
    here_document = r"""(?:.*<<-? *['"]?(\w+).*\n(?:.*\n)*?\1$)"""
    return [found[0].strip() for found in re.finditer(f"{lines}(?:{here_document}|.*)", text, re.M)]


def parts(command):
    """Returns the words of each simple command in a list or pipeline, from the program on."""
    line = re.sub(r"\\\n", " ", re.split(r"<<", command)[0])
    lexer = shlex.shlex(line, posix=True, punctuation_chars=";&|")
    lexer.whitespace_split = True
    found = [[]]
    for word in lexer:
        if word in (";", "&", "&&", "|", "||"):
            found.append([])
        elif found[-1]:
            found[-1].append(word)
        elif word != "sudo" and not re.match(r"\w+=", word):
            found[-1].append(re.sub(r"^(build/(test)?bin|\.deps/\w+/bin)/", "", word))
    return [words for words in found if words]


def why_not_run(command):
    """Returns the reason, or None for a command that must run."""
    if comment := re.search(r"# ([Nn]eeds .*)", command):
        return f"it {comment[1]}"
    reasons, unknown = [], []
    for words in parts(command):
        text = " ".join(words)
        if any(re.match(pattern, text) for pattern in RUN):
            if re.search(r"(^|[ =/])[A-Z][A-Z_-]{2,}($|[ /:.])", text):
                reasons.append("it has a placeholder")
            continue
        matching = [why for why, known in NOT_RUN.items() if any(re.match(p, text) for p in known)]
        reasons += matching
        unknown += [] if matching else [words[0]]
    if unknown and not reasons:
        raise UnknownCommandError(f"add {unknown[0]!r} to a table in tests/docs/doc_commands.py")
    return reasons[0] if reasons else None
