from fairmon.cli import main

main()
