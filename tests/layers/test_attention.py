"""Eq. 2 to 4, compared with a per-token reference that uses torch's attention."""

import math

import numpy as np
import pytest
import torch
from torch import nn

from td2_d2.layers.attention import GroupAttention, MessagePassing
from td2_d2.layers.frame_windows import FrameWindowTransformer
from td2_d2.layers.groups import Groups, Neighborhoods
from td2_d2.layers.selector import TopKSelector

WIDTH, HEADS, K = 8, 2, 4


def generate_tokens(seed, presence=(1, 0.8, 0.4, 0.3, 0.2)):
    """Return random tokens with their tracks and frames, for both long and short tracks."""
    torch.manual_seed(seed)
    frame, track = np.nonzero(np.random.default_rng(seed).random((7, len(presence))) < presence)
    return torch.randn(len(frame), WIDTH).double(), track, frame


def encode_offset(offset):
    angles = [offset / 10_000 ** (2 * i / WIDTH) for i in range(WIDTH // 2)]
    return torch.tensor([f(angle) for angle in angles for f in (math.sin, math.cos)]).double()


def apply_torch_attention(layer, query, key, value):
    projections = layer.query, layer.key, layer.value
    weights = {
        "in_proj_weight": torch.cat([projection.weight for projection in projections]),
        "in_proj_bias": torch.cat([projection.bias for projection in projections]),
        "out_proj.weight": layer.out.weight,
        "out_proj.bias": layer.out.bias,
    }
    reference = nn.MultiheadAttention(WIDTH, HEADS, device="meta")
    return torch.func.functional_call(reference, weights, (query, key, value))[0]


def compute_reference_selection(selector, query, candidates, noise):
    logits = selector.key(candidates) @ selector.query(query) / selector.key.out_features**0.5
    if noise is None:
        quantiles = (torch.arange(K).double() + 0.5) / K
        return candidates[torch.searchsorted(logits.softmax(0).cumsum(0), quantiles)]
    soft = (logits - (-noise.log()).log()).softmax(1)
    hard = torch.eye(len(logits))[soft.argmax(1)]
    return (hard - soft.detach() + soft if selector.hard else soft) @ candidates


def compute_reference_output(net, tokens, track, frame, radius=None, noise=None):
    features, memories = net.memory_norm(tokens), []
    for i in range(len(tokens)):
        rows = np.flatnonzero((track == track[i]) & (abs(frame - frame[i]) <= (radius or 99)))
        memory = torch.stack([features[j] + encode_offset(frame[j] - frame[i]) for j in rows])
        if net.selector:
            token_noise = None if noise is None else noise[i][:, rows]
            memory = compute_reference_selection(net.selector, features[i], memory, token_noise)
        memories.append(memory)
    for block in net.temporal:
        queries = block.norm1(tokens) + encode_offset(0)
        attended = [
            apply_torch_attention(block.attention, q[None], m, m) for q, m in zip(queries, memories)
        ]
        tokens = tokens + torch.cat(attended)
        tokens = tokens + block.feed_forward(block.norm2(tokens))
    for block in net.spatial:
        frames = block.norm1(tokens).split(np.unique(frame, return_counts=True)[1].tolist())
        tokens = tokens + torch.cat(
            [apply_torch_attention(block.attention, x, x, x) for x in frames]
        )
        tokens = tokens + block.feed_forward(block.norm2(tokens))
    return net.norm(tokens)


def build_network(selector=None, temporal=2, spatial=2):
    return MessagePassing(WIDTH, HEADS, 6, temporal, spatial, selector=selector).double()


def test_groups_pack_round_trips_and_masks_other_groups():
    rng = np.random.default_rng(0)
    for _ in range(50):
        group = rng.geometric(0.2, rng.integers(0, 40)) * 7
        tokens = torch.arange(1.0, 4 * len(group) + 1).view(-1, 4)
        groups = Groups(group, tokens)
        assert torch.equal(groups.unpack_tokens(groups.pack_tokens(tokens, 2)), tokens)
        assert groups.shape[1] == np.bincount(group).max(initial=1)
        assert groups.shape[0] * groups.shape[1] <= 2 * len(group) + 2 * groups.shape[1]
        row = groups.pack_index(np.arange(len(group)), -1)
        allowed = {(int(row[g, a]), int(row[g, b])) for g, a, b in groups.mask.nonzero().tolist()}
        assert allowed - {(-1, -1)} == set(zip(*np.nonzero(group[:, None] == group)))


def test_group_attention_is_multi_head_attention_within_each_group():
    tokens, track, _ = generate_tokens(0)
    layer, position = GroupAttention(WIDTH, HEADS).double(), torch.randn_like(tokens)
    output = layer(tokens, Groups(track, tokens), position)
    for rows in (track == value for value in np.unique(track)):
        positioned = (tokens + position)[rows]
        torch.testing.assert_close(
            output[rows], apply_torch_attention(layer, positioned, positioned, tokens[rows])
        )


@pytest.mark.parametrize("radius", [None, 1])
@pytest.mark.parametrize("has_selector", [False, True])
def test_message_passing_inference_matches_reference(has_selector, radius):
    for seed in range(3):
        tokens, track, frame = generate_tokens(seed)
        net = build_network(TopKSelector(WIDTH, 6, K) if has_selector else None).eval()
        expected = compute_reference_output(net, tokens, track, frame, radius)
        torch.testing.assert_close(
            net(tokens, track, frame, frame, radius), expected, atol=1e-5, rtol=0
        )


@pytest.mark.parametrize("hard", [True, False])
def test_message_passing_training_gradient_matches_reference(hard, monkeypatch):
    tokens, track, frame = generate_tokens(1)
    net, probe = build_network(TopKSelector(WIDTH, 6, K, hard)), torch.randn_like(tokens)
    noise = torch.rand(len(tokens), K, len(tokens)).double()
    row = Groups(track, tokens).pack_index(np.arange(len(tokens)), 0)
    packed = noise[row[:, :, None], :, row[:, None, :]].transpose(2, 3)
    monkeypatch.setattr(torch, "rand_like", lambda _: packed)
    inputs = [tokens.requires_grad_(), *net.parameters()]
    outputs = (
        net(tokens, track, frame, frame),
        compute_reference_output(net, tokens, track, frame, None, noise),
    )
    torch.testing.assert_close(*outputs, atol=1e-5, rtol=0)
    actual, expected = (torch.autograd.grad((output * probe).sum(), inputs) for output in outputs)
    torch.testing.assert_close(actual, expected, atol=1e-4, rtol=0)
    assert all(g.abs().max() > 1e-4 for g in actual[1:4])  # the selector's weights


@pytest.mark.parametrize("training", [True, False])
def test_selector_samples_follow_softmax_of_logits(training):
    """Fail if the samples are near uniform (Gumbel-softmax of probabilities) or constant."""
    tokens, track, frame = generate_tokens(2)
    tokens, selector = 4 * tokens, TopKSelector(WIDTH, 6, 2000).double().train(training)
    tracks = Neighborhoods(track, frame, tokens)
    encodings = tracks.compute_time_encodings(tokens)
    selection, expected = (
        selector(tokens, encodings, tracks),
        selector.compute_logits(tokens, encodings, tracks).softmax(2),
    )
    assert ((selection == 0) | (selection == 1)).all() and (selection.sum(3) == 1).all()
    assert (expected.softmax(2) - expected).abs().max() > 0.5
    assert (selection.mean(2) - expected).abs().max() < (0.05 if training else 1e-3)


@pytest.mark.parametrize(("temporal", "spatial"), [(1, 0), (0, 1)])
def test_message_passing_token_affects_exactly_its_neighbors(temporal, spatial):
    tokens, track, frame = generate_tokens(3)
    net, perturbed = build_network(None, temporal, spatial), tokens.clone()
    perturbed[2] += torch.randn(WIDTH)
    change = (net(perturbed, track, frame, frame) - net(tokens, track, frame, frame)).abs().amax(1)
    group = track if temporal else frame
    assert np.array_equal(change > 1e-9, group == group[2])


@pytest.mark.parametrize("frames", [1, 2, 7])
def test_frame_window_transformer_matches_sliding_window_reference(frames):
    tokens, track, frame = (column[generate_tokens(4)[2] < frames] for column in generate_tokens(4))
    net = FrameWindowTransformer(WIDTH, HEADS, 6, 2, 1).double()

    def run_blocks(blocks, x, position=0):
        for block in blocks:
            x = block.norm1(
                x + apply_torch_attention(block.attention, x + position, x + position, x)
            )
            x = block.norm2(x + block.feed_forward(x))
        return x

    encoded, expected = (
        torch.cat([run_blocks(net.spatial, tokens[frame == f]) for f in range(frames)]),
        [],
    )
    for index in range(frames):
        window_index = frame - max(index - 1, 0)
        rows = (window_index == 0) | (window_index == 1)
        window = run_blocks(net.temporal, encoded[rows], net.position[window_index[rows]])
        expected.append(window[frame[rows] == index])
    torch.testing.assert_close(net(tokens, track, frame, frame), torch.cat(expected))
