"""Takes one attempt at a job from its claim to its settlement, in workers, tests and EAGER alike.

admission     decodes claimed jobs, and decides which of them may start
executor      runs one, with the framework's scope, the middleware and the hooks
classify      turns the way in which it ended into an `Outcome`
transitions   turns the outcome into a `Settlement`, which tells Redis where the job goes
"""
