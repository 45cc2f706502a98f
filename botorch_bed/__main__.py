"""`python -m botorch_bed` is `botorch-bed`."""

from botorch_bed.cli import main

if __name__ == "__main__":
    main()
