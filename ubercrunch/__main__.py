"""Makes `python -m ubercrunch` run the command."""

from ubercrunch.cli import main

if __name__ == "__main__":
    main()
