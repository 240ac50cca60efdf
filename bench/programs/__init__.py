"""The programs, one module for each kind. `KIND_numba.py` holds their hand-written Numba twins.

Each program is written once, against an adapter `b` (see `harness/adapters.py`).
"""

# Named selections, for `--tags`.
TAGS = {
    "headline": """
        collatz vm rk45 rk45_grad kalman lstm lstm_grad decode cholesky mandelbrot experts cg
    """,
    # These show how the compiler does on new code, so do not let them guide a change to it.
    "held-out": """
        local_alignment maze topic_gibbs value_iteration spring_chain_grad echo_canceller ldpc
        language_model_grad rockets pivoted_solves
    """,
    "textbook": """
        edit_distance viterbi heap_sort metropolis equilibrium_grad n_body implicit_heat k_means
        knapsack
    """,
}
