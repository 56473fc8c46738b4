from gaussmix.cli import main

main()
