from nodesmith.cli.main import main

main()
