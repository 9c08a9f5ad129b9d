"""Each feature as a stage, which takes `Result`s in order and gives `Result`s."""
