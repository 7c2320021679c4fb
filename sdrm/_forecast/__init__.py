"""From a pilot sample to the test error at any sample size, ridge and width.

`tables` turns raw data into rows, `labels` reads the target, and `choice` picks a kernel.
`held_out` and `pilot` measure; `spectrum` and `target` turn that into tasks; `correction` adds what
their theory misses; `surface` evaluates the result. `scales` and `margins` carry it to each metric,
and `questions` adds the bounds. `fit` runs these steps, and `result` and `answers` present them.
`estimator` fits the model itself.
"""
