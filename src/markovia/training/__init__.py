"""Parameter estimation: EM, the multi-start search, model selection and intervals.

`fit` and `baum_welch` build an `objective.Objective`, and `loop.TrainingLoop` iterates an
`em.EMRun` on it. Each E-step is a pass of `dataset.InMemoryDataset`, which calls the backend.
"""
