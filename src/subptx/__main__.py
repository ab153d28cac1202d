"""`python -m subptx` is the command line."""

from subptx.cli import main

if __name__ == "__main__":
    main()
