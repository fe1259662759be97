"""Puts command lines through vLLM's own argument parser. Run it with a Python that can import vllm; it needs no GPU.

Standard input has a JSON object with `commands`, a list of argvs, and `request`, a line for `run-batch`. The file named
by the argument gets each command's parsed settings, or null where it was refused, and the request as vLLM reads it.
"""

import json
import sys
from pathlib import Path

from vllm import platforms
from vllm.platforms.cpu import CpuPlatform


def main():
    if platforms.current_platform.is_unspecified():
        platforms.current_platform = CpuPlatform()  # The parser's defaults ask for a device.
    from vllm.entrypoints.cli.run_batch import RunBatchSubcommand
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.entrypoints.launchers.run_batch import BatchRequestInput
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    parser = FlexibleArgumentParser()
    subparsers = parser.add_subparsers(dest="subparser")
    commands = {command.name: command for command in (ServeSubcommand(), RunBatchSubcommand())}
    for command in commands.values():
        command.subparser_init(subparsers).allow_abbrev = False

    def settings_of(argv):
        try:
            settings = parser.parse_args(argv[1:])
        except SystemExit:
            return None
        commands[settings.subparser].validate(settings)
        return vars(settings)

    given = json.load(sys.stdin)
    body = BatchRequestInput.model_validate_json(given["request"]).body
    answer = {
        "settings": [settings_of(argv) for argv in given["commands"]],
        "request": body.model_dump(exclude_unset=True),
        "unknown_fields": list(body.model_extra or {}),
    }
    Path(sys.argv[1]).write_text(json.dumps(answer, default=str))


if __name__ == "__main__":
    main()
