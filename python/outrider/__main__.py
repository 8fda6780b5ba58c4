from outrider.entrypoints.cli.main import main

main()
