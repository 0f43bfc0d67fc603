"""`python -m pgknn`, the same as the `pgknn` command."""

from pgknn.cli.main import main

if __name__ == "__main__":
    main()
