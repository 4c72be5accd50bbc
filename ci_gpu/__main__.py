from ci_gpu.cli import main

main()
