"""Prints the project's requirements and those of some extras, for pip.

python tools/requirements.py [--oldest] [EXTRA...]
"""

import sys
import tomllib
from pathlib import Path

project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
extras = [project["optional-dependencies"][name] for name in sys.argv[1:] if name != "--oldest"]
for requirements in (project["dependencies"], *extras):
    for requirement in requirements:
        print(requirement.replace(">=", "==") if "--oldest" in sys.argv else requirement)
