from mma_sim.cli import main

main(prog_name="mmasim")
