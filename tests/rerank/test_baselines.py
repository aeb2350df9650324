"""What tells each baseline from a look-alike. test_contract.py has what they all promise."""

from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch

import planogram
from planogram.bundle.list_scorers import attention_by_slot, search
from planogram.bundle.runtimes import Graph
from planogram.features.batches import make_batch
from planogram.rerank import cmr, egrerank, prs
from planogram.rerank.click_model import ClickModel
from planogram.rerank.dataset import build_dataset
from planogram.rerank.diversity import err_ia, find_categories
from planogram.rerank.dlcm import Dlcm
from planogram.rerank.evaluator import ListEvaluator, Rated
from planogram.rerank.generation import save_generator
from planogram.rerank.list_losses import attention_rank_loss, softmax_loss
from planogram.rerank.mir import Mir
from planogram.rerank.neural import NeuralSettings, Trainer
from planogram.rerank.prm import Prm
from planogram.rerank.sequences import in_order
from planogram.rerank.setrank import SetRank, SetRankSettings
from planogram.rerank.task import Task
from planogram.training.run import Run

BASELINES = ["dlcm", "prm", "setrank", "mir", "egrerank", "cmr", "prs"]
SMALL = {"width": 16, "learning_rate": 0.01}
SETTINGS = NeuralSettings(width=16)


def task_of(log):
    return Task(build_dataset(planogram.read_log(log), {"click": 1.0}), Run(), np.zeros(0))


def toy_log(pages, size, chances, seed=0):
    """One-page sessions of items whose kind sets their chance of a click."""
    rng, rows = np.random.default_rng(seed), np.arange(pages * size)
    frame = pd.DataFrame({"page_id": rows // size, "position": rows % size + 1, "item_id": rows})
    frame[["page_id", "item_id"]] += seed * len(rows)
    frame["kind"] = rng.choice(list(chances), len(rows))
    return frame.assign(click=(rng.random(len(rows)) < frame["kind"].map(chances)).astype(int))


@pytest.fixture(scope="module")
def trainer():
    return Trainer(
        task_of(planogram.simulate(60, settings={"short_pages": 0.4})), SETTINGS, with_clicks=True
    )


@pytest.fixture(scope="module")
def example(trainer):
    return next(trainer.feeder.batches(0))


@pytest.fixture
def batch(example):
    return example.batch


def scrambled(model, trainer):
    """With every weight random, so that no part is silent by having started at zero."""
    torch.manual_seed(0)
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    return model.to(trainer.device).eval()


def network(name, trainer):
    encoder, task = trainer.encoder(), trainer.task
    build = {
        "dlcm": lambda: Dlcm(encoder, SETTINGS),
        "prm": lambda: Prm(ClickModel(encoder, 16), SETTINGS),
        "setrank": lambda: SetRank(encoder, SetRankSettings(width=16)),
        "induced setrank": lambda: SetRank(encoder, SetRankSettings(width=16, inducing_points=3)),
        "mir": lambda: Mir(encoder, task, SETTINGS),
        "evaluator": lambda: ListEvaluator(encoder, task, 16),
    }
    return scrambled(build[name](), trainer)


def generators(trainer):
    categories = find_categories(trainer.task.data.schema, trainer.feeder.sample, None)
    ppo = egrerank.Ppo(egrerank.EgRerankSettings(width=16))
    return [scrambled(g, trainer) for g in (ppo, cmr.Cmr(categories, cmr.CmrSettings(width=16)))]


def top_two_swapped(batch):
    """The items change places; the ranks stay with the slots."""
    order = [1, 0, *range(2, batch.items.shape[1])]
    swapped = {name: getattr(batch, name)[:, order] for name in ("items", "signals", "present")}
    return batch._replace(**swapped), order


def top_item_replaced(batch):
    items, signals = batch.items.clone(), batch.signals.clone()
    items[:, 0], signals[:, 0] = items[:, 0].roll(1), signals[:, 0].roll(1, 0)
    return batch._replace(items=items, signals=signals)


def differ(left, right):
    return not torch.allclose(left, right, atol=1e-5)


def test_dlcm_reads_from_worst_to_best(trainer, batch):
    model, changed = network("dlcm", trainer), top_item_replaced(batch)
    below = batch.present[:, 1:] > 0
    assert not differ(model.outputs(changed)[:, 1:][below], model.outputs(batch)[:, 1:][below])
    assert differ(model(changed)[:, 1:][below], model(batch)[:, 1:][below])


def test_prm_knows_slots_only_by_rank_embeddings_and_knows_the_user(trainer, batch):
    model, (swapped, order) = network("prm", trainer), top_two_swapped(batch)
    assert differ(model(swapped), model(batch)[:, order])
    model.rank.weight.data.zero_()
    assert not differ(model(swapped), model(batch)[:, order])
    assert differ(model(batch._replace(context_codes=batch.context_codes.roll(7, 0))), model(batch))


@pytest.mark.parametrize("name", ["setrank", "induced setrank"])
def test_setrank_sees_a_set(trainer, batch, name):
    model, (swapped, order) = network(name, trainer), top_two_swapped(batch)
    assert not differ(model(swapped), model(batch)[:, order])
    assert differ(model(top_item_replaced(batch))[:, 1], model(batch)[:, 1])


def test_mir_sees_a_set_of_candidates_and_a_list_of_clicks(trainer, batch):
    model, (swapped, order) = network("mir", trainer), top_two_swapped(batch)
    assert not differ(model(swapped), model(batch)[:, order])
    clicked, has_two = batch.clicked.clone(), batch.ago[:, 1] > 0
    clicked[has_two, :2] = clicked[has_two, :2].flip(1)
    same_age = batch._replace(ago=batch.ago.clamp(max=1))
    assert differ(model(same_age._replace(clicked=clicked)), model(same_age))
    assert differ(model(same_age), model(batch))


def padded(batch):
    def longer(values, filler):
        return torch.cat([values, torch.full_like(values[:, :2], filler)], 1)

    fillers = {"items": 3, "signals": 9, "rank": 5, "clicked": 4}
    fillers |= dict.fromkeys(["present", "exposure", "ago", "is_new"], 0)
    return batch._replace(**{name: longer(getattr(batch, name), f) for name, f in fillers.items()})


@pytest.mark.parametrize("name", ["dlcm", "prm", "setrank", "induced setrank", "mir"])
def test_padding_changes_no_score(trainer, batch, name):
    model, present = network(name, trainer), batch.present > 0
    assert not differ(model(padded(batch))[:, :-2][present], model(batch)[present])


def test_padding_changes_no_generated_order_or_its_value(trainer, batch):
    evaluator, (ppo, controllable) = network("evaluator", trainer), generators(trainer)

    def decoded(generator, batch):
        rated = evaluator.rate(batch)
        orders, _ = generator.pointer.decode(generator(batch, rated, rated.present[:, 0] / 2))
        return orders[:, 0][rated.present > 0], evaluator.utility(rated, orders)

    for generator in (ppo.generator, controllable):
        torch.testing.assert_close(decoded(generator, padded(batch)), decoded(generator, batch))


def test_tensors_are_made_where_the_batch_lies(trainer, example):
    evaluator, mir = network("evaluator", trainer), network("mir", trainer)
    scorers = [network(name, trainer) for name in ("dlcm", "prm", "induced setrank")]
    browsing, learners = (
        scrambled(prs.Browsing(trainer.encoder(), 16, 12), trainer),
        generators(trainer),
    )
    with torch.device("meta"):  # a tensor made on the default device would now clash, or be empty
        losses = [model.loss(example) for model in (evaluator, mir, browsing)]
        losses += [attention_rank_loss(model(example.batch), example) for model in scorers]
        losses += [
            f(evaluator, example) for each in learners for f in (each.loss, each.greedy_loss)
        ]
    assert torch.stack(losses).isfinite().all()


def test_list_losses_weigh_pages_and_slots_and_skip_unshown_items(example):
    clicks, known = torch.tensor([[1.0, 1, 0, 0]]), torch.tensor([[1.0, 1, 1, 0]])
    attention = torch.tensor([[1, 0.5, 0.2, 0.1]])
    page = example._replace(known=known, engaged=clicks, reward=clicks, attention=attention)
    scores = torch.tensor([[2.0, 1, 1, 50]]).log()
    assert softmax_loss(scores, page) == pytest.approx(np.log(2) + 2 * np.log(4))
    assert attention_rank_loss(scores, page) == pytest.approx((np.log(2) + 2 * np.log(4)) / 2)


def test_drawn_lists_follow_the_chances_that_training_uses(trainer, batch):
    rated, generator = network("evaluator", trainer).rate(batch), generators(trainer)[1]
    offer, present = generator(batch, rated, rated.present[:, 0] / 2), rated.present[:, None]
    orders, drawn = generator.pointer.decode(offer, samples=400)
    assert (orders.sort().values == torch.arange(orders.shape[-1], device=orders.device)).all()
    again = generator.pointer.log_chances(offer, orders)
    torch.testing.assert_close(again * present, drawn * present, atol=1e-4, rtol=0)
    as_often = (orders[:, :1, 0] == orders[:, :, 0]).float().mean(1)
    torch.testing.assert_close(as_often, drawn[:, 0, 0].exp(), atol=0.1, rtol=0)


def test_the_saved_decoder_builds_the_list_that_the_trained_one_does(trainer):
    evaluator, generator = network("evaluator", trainer), generators(trainer)[1]
    fitted, (shard,) = save_generator(trainer, evaluator, generator, 0.3), trainer.task.data.shards
    pages = shard.training[:20]
    scores = fitted.recipe.open(fitted.files, trainer.task.data.schema)(shard.encoded, pages)
    arrays, rows = make_batch(shard.encoded, pages, 0)
    batch = arrays._make(torch.tensor(array, device=trainer.device) for array in arrays)
    offer = generator(batch, evaluator.rate(batch), batch.present[:, 0] * 0.3)
    place = generator.pointer.decode(offer)[0][:, 0].argsort().cpu().numpy()
    sizes = (rows >= 0).sum(1, keepdims=True)
    np.testing.assert_allclose(scores, (1 - place / sizes)[rows >= 0])


class Alternation:
    """An evaluator that pays for each item of another kind than the one above it."""

    def rate(self, batch):
        kinds = batch.codes[:, 1].long()[batch.items]
        hidden = torch.nn.functional.one_hot(kinds, 16).float()
        return Rated(hidden, 0 * batch.present, batch.present, batch.present)

    def utility(self, rated, orders):
        return (in_order(rated.hidden.argmax(-1), orders).diff() != 0).float().mean(-1)


def test_egrerank_learns_what_the_evaluator_rewards_with_no_labels():
    log = toy_log(300, 6, {"a": 0.3, "b": 0.3})
    rng = np.random.default_rng(0)
    log["kind"] = np.concatenate([rng.permutation(list("aaabbb")) for _ in range(300)])
    settings = egrerank.EgRerankSettings(**SMALL, policy_steps=100, batch_rows=128)
    trainer, planted = Trainer(task_of(log), settings), Alternation()
    generator = egrerank.fit_generator(trainer, planted, settings)
    batch = trainer.feeder.validation[0].batch
    rated = planted.rate(batch)
    orders, _ = generator.pointer.decode(generator(batch, rated))
    assert planted.utility(rated, orders).mean() > 0.98  # a random order gets 0.6


def test_err_ia_halves_what_a_repeated_category_adds():
    kinds, orders = torch.tensor([0, 0, 1, 1]), torch.tensor([[[0, 1, 2, 3], [0, 2, 1, 3]]])
    likeness = (kinds[:, None] == kinds).float()[None]
    values = err_ia(likeness, orders, present=torch.tensor([[1.0, 1, 1, 0]]))
    expected = [1 / 2 + 1 / 4 / 2 + 1 / 2 / 3, 1 / 2 + 1 / 2 / 2 + 1 / 4 / 3]
    torch.testing.assert_close(values, torch.tensor([expected]))


def test_one_cmr_model_trades_diversity_for_clicks(tmp_path):
    chances = {"a": 0.6, "b": 0.3, "c": 0.1}
    settings = SMALL | {"epochs": 10, "policy_steps": 80}
    model = planogram.train_reranker(toy_log(500, 9, chances), method="cmr", settings=settings)
    later, clicks, kinds = planogram.read_log(toy_log(100, 9, chances, seed=1)), [], []
    for preference in (0, 0.4, 1):
        model.with_preference(preference).save(tmp_path / "cmr")
        ordered = planogram.load(tmp_path / "cmr").predict(later).to_pandas()
        top = ordered[ordered["predicted_position"] <= 3]
        clicks.append(top["kind"].map(chances).mean())
        kinds.append(top.groupby("page_id")["kind"].nunique().mean())
    assert clicks[0] <= clicks[1] <= clicks[2] and clicks[2] > clicks[0] + 0.1
    assert kinds[0] >= kinds[1] >= kinds[2] and kinds[0] > 2.7
    for preference in (1.5, float("nan")):
        with pytest.raises(planogram.InputError, match="from 0 to 1"):
            model.with_preference(preference)


def test_settings_that_cannot_work_are_refused():
    log = toy_log(30, 4, {"a": 0.5, "b": 0.2})
    with pytest.raises(planogram.InputError, match="Choose from: item_id, kind"):
        planogram.train_reranker(log, method="cmr", settings={"diversify": "brand"})
    with pytest.raises(planogram.InputError, match="samples"):
        planogram.train_reranker(log, method="egrerank", settings={"samples": 1})
    with pytest.raises(planogram.InputError, match="Only cmr"):
        planogram.train_reranker(log, method="lambdamart").with_preference(0.5)


def test_prs_with_a_full_beam_finds_the_evaluators_best_order():
    log = toy_log(60, 4, {"a": 0.5, "b": 0.4})
    task = task_of(log.assign(price=np.random.default_rng(0).random(len(log))))
    fitted, (shard,) = prs.fit(task, prs.PrsSettings(width=16, epochs=2, beam=24)), task.data.shards
    pages, recipe = np.arange(60), fitted.recipe
    scores = recipe.open(fitted.files, task.data.schema)(shard.encoded, pages).reshape(60, 4)

    batch = make_batch(shard.encoded, pages, 0)[0]
    pointwise, _, *rated = Graph(fitted.files[recipe.items_file])(batch._asdict())
    judge = Graph(fitted.files[recipe.lists_file])

    def utility(orders):
        rewards = judge({"orders": orders, **dict(zip(Rated._fields, rated, strict=True))})[0]
        return rewards @ (1 / np.log2(np.arange(4) + 2))

    best = utility(np.tile(list(permutations(range(4))), (60, 1, 1))).max(1, keepdims=True)
    np.testing.assert_allclose(utility((-scores).argsort()[:, None]), best, rtol=2e-5)
    assert (utility((-pointwise).argsort()[:, None]) < best * (1 - 2e-5)).any()


def test_the_search_counts_who_stays_and_leaves_padding_last():
    gains, stay = np.array([[0.5, 0.4, 0.3, 9.0]]), np.array([[0.1, 0.9, 1.0, 1.0]])
    orders, looks = search(gains, stay, np.array([[1, 1, 1, 0]]) > 0, np.ones(4), beam=8)
    assert {tuple(order) for order in orders[0]} == {(*p, 3) for p in permutations(range(3))}
    assert orders[0, 0].tolist() == [2, 1, 0, 3]
    np.testing.assert_allclose(looks[0, 0, :3], [1, 1, 0.9])


def test_prs_holds_back_items_that_end_the_browsing():
    log = toy_log(600, 4, {"ends": 0.45, "plain": 0.3})
    ended = (log["kind"] == "ends").groupby(log["page_id"]).cumsum() - (log["kind"] == "ends")
    log = log.assign(shown=ended == 0, click=log["click"] * (ended == 0))
    model = planogram.train_reranker(log, method="prs", settings=SMALL | {"epochs": 12})
    places = model.predict(log).to_pandas().groupby("kind")["predicted_position"].mean()
    assert places["ends"] > places["plain"] + 1


def test_attention_goes_on_falling_past_the_measured_curve():
    np.testing.assert_allclose(attention_by_slot([], 3), [1, 1 / np.log2(3), 0.5])
    np.testing.assert_allclose(attention_by_slot([1, 0.4], 3), [1, 0.4, 0.2 * np.log2(3)])
    np.testing.assert_allclose(attention_by_slot([1, 0.4], 1), [1])


@pytest.fixture(scope="module")
def biased_log():
    """Production puts "bait" first, which is clicked most and pays least."""
    log = toy_log(900, 6, {"bait": 0.7, "dear": 0.35, "dull": 0.1})
    rng = np.random.default_rng(1)
    upstream = log["kind"].map({"bait": 0, "dull": 1, "dear": 2}).groupby(log["page_id"])
    log["initial_position"] = upstream.rank(method="first")
    log["randomized"] = log["page_id"] % 3 == 0
    log["position"] = log["position"].where(log["randomized"], log["initial_position"])
    log["click"] *= rng.random(len(log)) < 1 / log["position"]
    log["purchase"] = log["click"] * (log["kind"] == "dear") * (rng.random(len(log)) < 0.6)
    return planogram.read_log(log)


@pytest.mark.parametrize("method", BASELINES)
def test_the_order_follows_the_weighted_reward_and_not_the_old_slots(biased_log, method):
    reward, settings = {"click": 1, "purchase": 4}, SMALL | {"epochs": 12}
    settings |= {"policy_steps": 25} if method in ("egrerank", "cmr") else {}
    model = planogram.train_reranker(biased_log, method=method, reward=reward, settings=settings)
    places = model.predict(biased_log).to_pandas().groupby("kind")["predicted_position"].mean()
    assert places["dear"] < places["bait"] < places["dull"]
