"""From a pilot sample to a kernel's or a model's scores at any sample size.

`tables` turns raw data into rows, `labels` reads the target, and `metrics` scores outputs.
For a kernel: `choice` picks one, `held_out` and `pilot` measure, `spectrum` and `target` make
tasks, `correction` and `tempering` add what their theory misses, `surface` evaluates the result,
and `links` carries it to each metric. For a model: `models` sets it up, `subsamples` fits it, and
`trends` continues its curve. Both give `curves`, with the constants in `calibration`.
`fit` runs these steps, `questions` adds the bounds, and `result`, `answers`, `notes` and `summary`
present them. `estimator` fits the kernel model itself.
"""
