from montecount.cli import main

main()
