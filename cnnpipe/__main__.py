from cnnpipe.cli import main

main(prog_name="cnnpipe")
