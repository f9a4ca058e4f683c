"""Shared by the tests that run folders of ONNX cases through `heddle test`."""

import argparse
import subprocess


def arguments():
    parser = argparse.ArgumentParser()
    parser.add_argument("heddle", help="the binary")
    parser.add_argument("devices", help="separated by commas")
    parser.add_argument("only", nargs="?", default="*", help="a pattern for the cases' names")
    return parser.parse_args()


def run_cases(options, folders, *flags):
    """Returns the exit status. Compiled kernels are not cached, since that would fill the user's cache."""
    command = [options.heddle, "test", *map(str, folders), "--device", options.devices, "--no-cache", *flags]
    return subprocess.run(command, check=False).returncode
