"""Checks that each public package has what a registry wants, and every file that its build read.

Usage: contents.py ROOT UNPACKED DEP_INFO, where DEP_INFO is the list of inputs that cargo writes beside a binary.
"""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

root, unpacked, dep_info = map(Path, sys.argv[1:])
metadata = json.loads(subprocess.check_output(["cargo", "metadata", "--no-deps", "--format-version=1"], cwd=root))
crates = {Path(crate["manifest_path"]).parent: crate for crate in metadata["packages"]}
public = {folder: crate for folder, crate in crates.items() if crate["publish"] != []}
problems = []


def packaged(crate):
    return unpacked / f"{crate['name']}-{crate['version']}"


for crate in public.values():
    problems += [f"{crate['name']} has no {key}" for key in ("description", "license", "readme") if not crate[key]]
    for name in ("LICENSE", "README.md"):
        copy = packaged(crate) / name
        if not copy.is_file() or copy.read_bytes() != (root / name).read_bytes():
            problems.append(f"{crate['name']} lacks {name}")

inputs = [word.replace("\\ ", " ") for word in re.split(r"(?<!\\)\s+", dep_info.read_text().strip())[1:]]
checked = set()
for path in inputs:
    # Before its first "..", a path names the folder of the source file that included it.
    folder = next((parent for parent in Path(path.split("/../")[0]).parents if parent in public), None)
    if folder is None:
        continue
    inside = os.path.relpath(path, folder)
    checked.add(folder)
    if inside.startswith("..") or not (packaged(public[folder]) / inside).exists():
        problems.append(f"{public[folder]['name']} needs {path}, which its package lacks")
problems += [f"{dep_info} names no file of {public[folder]['name']}" for folder in public.keys() - checked]

if problems:
    sys.exit("\n".join(problems))
print(f"{len(public)} public packages are complete")
