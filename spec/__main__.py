from spec.cli.main import main

main()
