from cnnpipe.running.signals import exit_at_once_on_signals


def main() -> None:
    """The `cnnpipe` command."""
    exit_at_once_on_signals()
    from cnnpipe import cli

    cli.main(prog_name="cnnpipe")


if __name__ == "__main__":
    main()
