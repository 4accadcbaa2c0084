from portavox.cli import main

main()
