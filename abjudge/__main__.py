from abjudge.cli import main

main(prog_name="abjudge")
