"""The layout paper's Table 1 on a simulated shop.

python -m benchmarks.layout_paper
"""

from benchmarks.markdown import print_table
from planogram.layout.paper_table import paper_table


def main():
    rows = [
        (
            cell.platform,
            cell.logger,
            f"{cell.logged:.2f}",
            f"{cell.replayed:.2f}",
            *(
                f"{x:+.0%}"
                for x in (cell.replay_improvement, cell.true_improvement, cell.true_lift)
            ),
            f"{cell.lift.estimate:+.0%} ({cell.lift.low:+.0%} to {cell.lift.high:+.0%})",
        )
        for cell in paper_table(family="mixed", seed=400, rollouts=1_500).cells
    ]
    header = ["Platform", "Logger", "GT", "Agent", "Improvement", "True, per request"]
    print_table([*header, "True, per session", "`evaluate`"], rows)


if __name__ == "__main__":
    main()
