"""Derivatives of IR, staged as more IR, so that they compile and can be differentiated again.

Forward mode (`forward_mode`) is one replay that carries a tangent beside each value. Reverse mode
(`backward.linearize`) has four steps:

    preparation   puts every derivative in a form that can be transposed node by node
                  (`extremes` and `winners` give a minimum or a search a sparse one)
    residuals     decides what the backward sweep recomputes, and what is saved for it
                  (`intact` and `undoing` spare it the arrays that a loop updates in place,
                  and `placement` puts the rest in stacks and on tapes)
    forward_sweep stages the forward sweep, which saves those values
    backward      stages the backward sweep, with a loop for each loop and a case for each case
"""
