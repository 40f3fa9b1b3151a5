"""The help of every program and subcommand."""

import re
import subprocess

from harness import BUILD


def help_texts():
    """Returns the output of --help by command, such as "gpuslice run"."""
    texts = {}
    commands = [[program.name] for program in sorted((BUILD / "bin").iterdir())]
    for program, *words in commands:
        text = subprocess.check_output([BUILD / "bin" / program, *words, "--help"], text=True)
        texts[" ".join([program, *words])] = text
        listed = text.partition("Subcommands:\n")[2].partition("\n\n")[0]
        commands += [[program, *words, name] for name in re.findall(r"^  (\S+)", listed, re.M)]
    return texts
