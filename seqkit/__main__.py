"""`python -m seqkit`, for machines on which another program is called seqkit."""

from seqkit.cli import main

main()
