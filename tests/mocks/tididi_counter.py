"""The real counter TiDiDi as a command. It reads the file itself; this script only prints its answer."""

import sys

import tididi_cnf

answer = tididi_cnf.count_file(sys.argv[1])
print("s SATISFIABLE" if answer.satisfiable else "s UNSATISFIABLE")
print("c s type", answer.mode)
if isinstance(answer.count, float):
    print(f"c s exact double prec-sci {answer.count:.16e}")
else:
    print("c s exact arb", "frac" if "w" in answer.mode else "int", answer.count)
