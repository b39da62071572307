"""VAST and its baselines in plain torch: tensors and masks in, losses out.

In a shape, a leading `...` stands for any batch axes, such as the seeds that are trained together. Start reading at
`learners/a2c.py`.
"""
