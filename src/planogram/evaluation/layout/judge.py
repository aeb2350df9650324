"""Would a layout policy beat what a log shows?"""


def judge_layouts(log, policy, *, reward, by=()):
    raise NotImplementedError
