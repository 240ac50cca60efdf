"""`python -m anabranch`."""

from anabranch.cli.main import main

if __name__ == "__main__":
    main(prog_name="anabranch")
