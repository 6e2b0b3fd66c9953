from lakehouse.cli import main

main(prog_name="lakehouse")
