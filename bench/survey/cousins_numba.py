"""The programs of `cousins.py` as a Numba programmer would write them."""

import cousins as c
import numba
import numpy as np
from cousins import BOX, HEADS, HUGE, MODULUS, MOTION

njit = numba.njit(fastmath=True, error_model="numpy")
inlined = numba.njit(fastmath=True, error_model="numpy", inline="always")
f32, i32, u64 = np.float32, np.int32, np.uint64  # unsigned indices skip the wraparound check


@njit
def dot(x, y):
    total = x.dtype.type(0)
    for i in range(len(x)):
        total += x[i] * y[i]
    return total


@njit
def tanh(x):
    return f32(2) / (f32(1) + np.exp(f32(-2) * x)) - f32(1)  # expf is much faster than tanhf


@njit
def fill_diagonal(mine, theirs, older, last, out):
    for i in range(len(out)):
        paired = i32(older[i] + 5 * i32(mine[i] == theirs[i]) - 3)
        out[i] = max(max(paired, i32(0)), i32(max(last[i], last[i + 1]) - 4))


@njit
def smith_waterman(query, text):
    n, m, backwards = len(query), len(text), text[::-1].copy()
    older, last, new = np.zeros(n + 1, i32), np.zeros(n + 1, i32), np.zeros(n + 1, i32)
    best = np.zeros(n, i32)
    for d in range(n + m - 1):
        low, high = max(0, d - m + 1), min(n, d + 1)
        letters, out = backwards[m - 1 - d + low :], new[low + 1 : high + 1]
        fill_diagonal(query[low:], letters, older[low:], last[low:], out)
        record = best[low:]
        for i in range(len(out)):
            record[i] = max(record[i], out[i])
        older, last, new = last, new, older
    return (best,)


@njit
def ctc_grad(logits, states):
    (steps, letters), n = logits.shape, len(states)
    shares, grad = np.empty((steps, n, 3)), np.empty_like(logits)
    alpha = np.full(n + 2, -HUGE)
    alpha[2] = 0
    for t in range(steps):
        top, total = logits[t].max(), 0.0
        for k in range(letters):
            grad[t, k] = np.exp(logits[t, k] - top)
            total += grad[t, k]
        for k in range(letters):
            grad[t, k] /= total
        norm = top + np.log(total)
        for s in range(n - 1, -1, -1):
            skip = s >= 2 and states[s] != states[s - 2]
            top = max(alpha[s + 2], alpha[s + 1], alpha[s] if skip else -HUGE)
            p, q = np.exp(alpha[s + 2] - top), np.exp(alpha[s + 1] - top)
            r = np.exp(alpha[s] - top) if skip else 0.0
            total = p + q + r
            shares[t, s, 0], shares[t, s, 1], shares[t, s, 2] = p / total, q / total, r / total
            alpha[s + 2] = top + np.log(total) + logits[t, states[s]] - norm
    g = np.zeros(n + 2)
    g[n + 1] = 1 / (1 + np.exp(alpha[n] - alpha[n + 1]))
    g[n] = 1 - g[n + 1]
    for t in range(steps - 1, -1, -1):
        for s in range(n):
            mass = g[s + 2]
            grad[t, states[s]] -= mass
            g[s + 2] = mass * shares[t, s, 0]
            g[s + 1] += mass * shares[t, s, 1]
            g[s] += mass * shares[t, s, 2]
    return (grad,)


@njit
def matrix_chain(dims):
    n = len(dims) - 1
    cost = np.zeros((n, n), np.int64)
    for span in range(1, n):
        for i in range(n - span):
            j, best = i + span, 2**62
            ends = dims[i] * dims[j + 1]
            for k in range(i, j):
                best = min(best, cost[i, u64(k)] + cost[u64(k + 1), j] + ends * dims[u64(k + 1)])
            cost[i, j] = best
    return (cost,)


@njit
def maze_bfs(free):
    passable, columns = free.ravel(), free.shape[1]
    queue, distance = np.empty(free.size, u64), np.full(free.size, -1, i32)
    queue[0], distance[columns + 1], head, tail = columns + 1, 0, 0, 1
    while head < tail:
        cell = queue[u64(head)]
        head, steps = head + 1, distance[cell] + 1
        for other in (cell - u64(columns), cell - u64(1), cell + u64(1), cell + u64(columns)):
            if passable[other] and distance[other] < 0:
                queue[u64(tail)], distance[other] = other, steps
                tail += 1
    return (distance.reshape(free.shape),)


@inlined
def find(parent, x):
    while parent[u64(x)] != x:
        grandparent = parent[u64(parent[u64(x)])]
        parent[u64(x)] = grandparent
        x = grandparent
    return u64(x)


@njit
def union_find(nodes, edges):
    parent, sizes, count = nodes.copy(), np.ones_like(nodes), len(nodes)
    counts = np.empty(len(edges), np.int64)
    for k in range(len(edges)):
        x, y = find(parent, edges[k, 0]), find(parent, edges[k, 1])
        if x != y:
            if sizes[x] < sizes[y]:
                x, y = y, x
            parent[y] = x
            sizes[x] += sizes[y]
            count -= 1
        counts[k] = count
    return parent, counts


@njit
def log_density(x):
    return 0.3 * x - (x * x - 1) ** 2


@njit
def slice_sampler(seeds, drops):
    samples, width = np.empty_like(drops), 0.5
    for k in range(len(seeds)):
        x, seed = 0.0, u64(seeds[k])
        for t in range(drops.shape[1]):
            level, seed = log_density(x) - drops[k, t], seed * u64(48271) % u64(MODULUS)
            left = x - width * (seed / MODULUS)
            right = left + width
            while log_density(left) > level:
                left -= width
            while log_density(right) > level:
                right += width
            while True:
                seed = seed * u64(48271) % u64(MODULUS)
                y = left + seed / MODULUS * (right - left)
                if log_density(y) >= level:
                    break
                left, right = (y, right) if y < x else (left, y)
            samples[k, t] = x = y
    return (samples,)


@njit
def bellman_grad(rewards, transitions):
    n, actions = rewards.shape
    flat, value, change = transitions.reshape(-1, n), np.zeros(n), 1.0
    policies = [rewards for _ in range(0)]
    while change > 1e-8:
        q, change = (flat @ value).reshape(n, actions), 0.0
        for s in range(n):
            top, total = -HUGE, 0.0
            for a in range(actions):
                q[s, a] = rewards[s, a] + 0.95 * q[s, a]
                top = max(top, q[s, a])
            for a in range(actions):
                q[s, a] = np.exp(q[s, a] - top)
                total += q[s, a]
            for a in range(actions):
                q[s, a] /= total
            new = top + np.log(total)
            change, value[s] = max(change, abs(new - value[s])), new
        policies.append(q)
    g, grad = 2 * value, np.zeros_like(rewards)
    while policies:
        q = policies.pop()
        for s in range(n):
            for a in range(actions):
                grad[s, a] += q[s, a] * g[s]
                q[s, a] *= 0.95 * g[s]
        g = q.ravel() @ flat
    return (grad,)


@njit
def nearest_image(d):
    return d - BOX * np.rint(d / BOX)


@njit
def forces(position):
    """Takes one row for each coordinate, so that the inner loop runs in vectors."""
    f, x, y, z = np.empty_like(position), position[0], position[1], position[2]
    for i in range(len(x)):
        fx = fy = fz = 0.0
        for j in range(len(x)):
            dx, dy = nearest_image(x[i] - x[j]), nearest_image(y[i] - y[j])
            dz = nearest_image(z[i] - z[j])
            r2 = dx * dx + dy * dy + dz * dz
            inverse = 1 / r2 if (r2 > 0) & (r2 < 6.25) else 0.0
            sixth = inverse * inverse * inverse
            push = 24 * inverse * sixth * (2 * sixth - 1)
            fx, fy, fz = fx + push * dx, fy + push * dy, fz + push * dz
        f[0, i], f[1, i], f[2, i] = fx, fy, fz
    return f


@njit
def lennard_jones(position, velocity, steps):
    x, v, dt = position.T.copy(), velocity.T.copy(), 0.001
    f = forces(x)
    for _ in range(steps):
        for k, i in np.ndindex(x.shape):
            v[k, i] += dt / 2 * f[k, i]
            x[k, i] += dt * v[k, i]
        f = forces(x)
        for k, i in np.ndindex(x.shape):
            v[k, i] += dt / 2 * f[k, i]
    return x.T, v.T


@njit
def wave_3d(start, courant, steps):
    old, u = start.copy(), start.copy()
    for _ in range(steps):
        for i in range(courant.shape[0]):
            for j in range(courant.shape[1]):
                row, out, speed = u[i + 1, j + 1], old[i + 1, j + 1], courant[i, j]
                up, down, north, south = u[i, j + 1], u[i + 2, j + 1], u[i + 1, j], u[i + 1, j + 2]
                for k in range(len(speed)):
                    around = up[k + 1] + down[k + 1] + north[k + 1] + south[k + 1]
                    curve = around + row[k] + row[k + 2] - f32(6) * row[k + 1]
                    out[k + 1] = f32(2) * row[k + 1] - out[k + 1] + speed[k] * curve
        old, u = u, old
    return (u,)


@njit
def queue_network(first, routes, services):
    clocks, n, now = first.copy(), len(first), 0.0
    jobs, area = np.full(n, 2), np.zeros(n)
    for t in range(len(routes)):
        source, soonest, target = 0, clocks[0], u64(routes[t])
        for s in range(1, n):
            if clocks[s] < soonest:
                source, soonest = s, clocks[s]
        for s in range(n):
            area[s] += (soonest - now) * jobs[s]
        now = soonest
        jobs[source] -= 1
        clocks[source] = now + services[t, 0] if jobs[source] > 0 else HUGE
        if jobs[target] == 0:
            clocks[target] = now + services[t, 1]
        jobs[target] += 1
    return area / now, jobs


@njit
def pentadiagonal(bands, rhs):
    x, n = np.empty_like(rhs), rhs.shape[1]
    rows = np.empty((n, 3))
    for k in range(len(rhs)):
        older = last = (0.0, 0.0, 0.0)
        for i in range(n):
            row = bands[k, i]
            lower = row[1] - row[0] * older[0]
            scale = 1 / (row[2] - row[0] * older[1] - lower * last[0])
            value = rhs[k, i] - row[0] * older[2] - lower * last[2]
            older, last = last, ((row[3] - lower * last[1]) * scale, row[4] * scale, value * scale)
            rows[i, 0], rows[i, 1], rows[i, 2] = last
        near = far = 0.0
        for i in range(n - 1, -1, -1):
            near, far = rows[i, 2] - rows[i, 1] * far - rows[i, 0] * near, near
            x[k, i] = near
    return (x,)


@njit
def gauss_seidel(source):
    u, n, change = np.zeros_like(source), 0, 1.0
    while change > 1e-5:
        n, change = n + 1, 0.0
        for i in range(1, len(u) - 1):
            north, row, south, f, west = u[i - 1], u[i], u[i + 1], source[i], 0.0
            for j in range(len(row) - 2):
                old = row[j + 1]
                rest = 0.475 * (north[j + 1] + south[j + 1] + row[j + 2] + f[j + 1]) - 0.9 * old
                row[j + 1] = west = rest + 0.475 * west
                change = max(change, abs(west - old))
    return n, u


@njit
def stack_machine(code, start):
    variables, stack, one, two = start.copy(), np.zeros(64), u64(1), u64(2)
    pc = top = u64(0)
    while pc < len(code):
        op, argument = code[pc, 0], code[pc, 1]
        pc += one
        if op == c.PUSH:
            stack[top], top = argument, top + one
        elif op == c.LOAD:
            stack[top], top = variables[u64(argument)], top + one
        elif op == c.STORE:
            variables[u64(argument)], top = stack[top - one], top - one
        elif op == c.ADD:
            stack[top - two], top = stack[top - two] + stack[top - one], top - one
        elif op == c.SUB:
            stack[top - two], top = stack[top - two] - stack[top - one], top - one
        elif op == c.MUL:
            stack[top - two], top = stack[top - two] * stack[top - one], top - one
        elif op == c.DIV:
            stack[top - two], top = stack[top - two] / stack[top - one], top - one
        elif op == c.DUP:
            stack[top], top = stack[top - one], top + one
        elif op == c.SWAP:
            stack[top - two], stack[top - one] = stack[top - one], stack[top - two]
        elif op == c.NEG:
            stack[top - one] = -stack[top - one]
        elif op == c.JPOS:
            top -= one
            pc = u64(argument) if stack[top] > 0 else pc
    return (variables,)


@inlined
def wrap(x, n):
    """Fills the two ghost cells at each end of a ring of n."""
    x[0], x[1], x[n + 2], x[n + 3] = x[n], x[n + 1], x[2], x[3]


@inlined
def advance(base, x, h, forcing, out):
    """out = base + h slope(x)"""
    for i in range(len(forcing)):
        out[i + 2] = base[i + 2] + h * ((x[i + 3] - x[i]) * x[i + 1] - x[i + 2] + forcing[i])
    wrap(out, len(forcing))


@inlined
def pull_back(x, g, i):
    """Entry i of the slope's transposed Jacobian times g."""
    return g[i + 1] * x[i] - g[i + 4] * x[i + 3] + g[i + 3] * (x[i + 4] - x[i + 1]) - g[i + 2]


@njit
def lorenz96_grad(forcing, observations):
    (steps, n), dt = observations.shape, 0.01
    xs, half = np.empty((steps + 1, n + 4)), np.empty(n + 4)
    for i in range(n):
        xs[0, i + 2] = observations[0, i]
    wrap(xs[0], n)
    for t in range(steps):
        advance(xs[t], xs[t], dt / 2, forcing, half)
        advance(xs[t], half, dt, forcing, xs[t + 1])
    g, g_half, grad = np.zeros(n + 4), np.empty(n + 4), np.zeros(n)
    for t in range(steps - 1, -1, -1):
        x = xs[t]
        for i in range(n):
            g[i + 2] += 2 * (xs[t + 1, i + 2] - observations[t, i])
        wrap(g, n)
        advance(x, x, dt / 2, forcing, half)
        for i in range(n):
            g_half[i + 2] = dt * pull_back(half, g, i)
            grad[i] += dt * g[i + 2] + dt / 2 * g_half[i + 2]
        wrap(g_half, n)
        for i in range(n):
            g[i + 2] += g_half[i + 2] + dt / 2 * pull_back(x, g_half, i)
    return (grad,)


@njit
def radar_tracks(starts, readings):
    means, dt = np.empty((len(starts), readings.shape[1], 4)), MOTION[0, 2]
    cross = np.empty((2, 4))
    for k in range(len(starts)):
        mean, cov = starts[k].copy(), np.eye(4)
        for t in range(readings.shape[1]):
            for i in range(2):
                mean[i] += dt * mean[i + 2]
                for j in range(4):
                    cov[i, j] += dt * cov[i + 2, j]
            for i in range(4):
                for j in range(2):
                    cov[i, j] += dt * cov[i, j + 2]
                cov[i, i] += 0.01
            x, y = mean[0], mean[1]
            r = np.sqrt(x * x + y * y)
            rx, ry, bx, by = x / r, y / r, -y / (r * r), x / (r * r)
            for i in range(4):
                cross[0, i] = rx * cov[0, i] + ry * cov[1, i]
                cross[1, i] = bx * cov[0, i] + by * cov[1, i]
            s00 = rx * cross[0, 0] + ry * cross[0, 1] + 0.25
            s01 = bx * cross[0, 0] + by * cross[0, 1]
            s11 = bx * cross[1, 0] + by * cross[1, 1] + 1e-4
            scale = 1 / (s00 * s11 - s01 * s01)
            farther, turned = readings[k, t, 0] - r, readings[k, t, 1] - np.arctan2(y, x)
            for i in range(4):
                first = (cross[0, i] * s11 - cross[1, i] * s01) * scale
                second = (cross[1, i] * s00 - cross[0, i] * s01) * scale
                means[k, t, i] = mean[i] = mean[i] + first * farther + second * turned
                for j in range(i + 1):
                    cov[i, j] = cov[j, i] = cov[i, j] - first * cross[0, j] - second * cross[1, j]
    return (means,)


@njit
def rnn_last_grad(w, u, xs, target):
    (steps, batch, m), n = xs.shape, len(w)
    zs = (xs.reshape(-1, m) @ u).reshape(steps, batch, n)
    hs, product = np.zeros((steps + 1, batch, n), f32), np.empty((batch, n), f32)
    for t in range(steps):
        np.dot(hs[t], w, product)
        for k in range(batch):
            for j in range(n):
                zs[t, k, j] = z = tanh(zs[t, k, j] + product[k, j])
                hs[t + 1, k, j] = f32(0.9) * hs[t, k, j] + f32(0.1) * z
    g, back = f32(2) * (hs[steps] - target), w.T.copy()
    for t in range(steps - 1, -1, -1):
        for k in range(batch):
            for j in range(n):
                zs[t, k, j] = f32(0.1) * g[k, j] * (f32(1) - zs[t, k, j] * zs[t, k, j])
        np.dot(zs[t], back, product)
        for k in range(batch):
            for j in range(n):
                g[k, j] = f32(0.9) * g[k, j] + product[k, j]
    return (hs[:steps].reshape(-1, n).T @ zs.reshape(-1, n),)


@njit
def clipped_grads(w, head, xs, labels):
    """Each gradient is an outer product, so none has to be stored."""
    hidden, norms = xs @ w.T, np.empty(len(xs), f32)
    for k, j in np.ndindex(hidden.shape):
        hidden[k, j] = tanh(hidden[k, j])
    errors = hidden @ head.T
    for k, row in enumerate(errors):
        top, total = row.max(), f32(0)
        for j in range(len(row)):
            row[j] = np.exp(row[j] - top)
            total += row[j]
        for j in range(len(row)):
            row[j] /= total
        row[labels[k]] -= f32(1)
    deltas = errors @ head
    for k in range(len(xs)):
        row = deltas[k]
        for j in range(len(row)):
            row[j] *= f32(1) - hidden[k, j] * hidden[k, j]
        norms[k] = np.sqrt(dot(row, row) * dot(xs[k], xs[k]))
        scale = min(f32(5) / norms[k], f32(1)) / f32(len(xs))
        for j in range(len(row)):
            row[j] *= scale
    return deltas.T @ xs, norms


@njit
def kepler_grad(orbit, phases, observations):
    (e, axis), tape, g_e, g_axis = orbit, np.empty((64, 3)), 0.0, 0.0
    for k, phase in enumerate(phases):
        angle, step, n = phase, 1.0, 0
        while abs(step) > 1e-10 and n < len(tape):
            sin, cos = np.sin(angle), np.cos(angle)
            step = (angle - e * sin - phase) / (1 - e * cos)
            tape[n, 0], tape[n, 1], tape[n, 2] = sin, cos, step
            angle, n = angle - step, n + 1
        sin, cos = np.sin(angle), np.cos(angle)
        error = 2 * (axis * (cos - e) - observations[k])
        g, g_e, g_axis = -error * axis * sin, g_e - error * axis, g_axis + error * (cos - e)
        for i in range(n - 1, -1, -1):
            sin, cos, step = tape[i, 0], tape[i, 1], tape[i, 2]
            g /= 1 - e * cos
            g_e += g * (sin - step * cos)
            g *= step * e * sin
    return (np.array([g_e, g_axis]),)


@njit
def sampled_decode(embed, qkv, out, unembed, noise):
    (texts, longest, _), width = noise.shape, embed.shape[1]
    depth, text = width // HEADS, np.empty((texts, longest), np.int64)
    keys, values = np.empty((HEADS, longest, depth), f32), np.empty((HEADS, longest, depth), f32)
    mixed = np.empty((HEADS, depth), f32)
    for k in range(texts):
        token = 0
        for t in range(longest):
            x = embed[token]
            z = (qkv @ (x / np.sqrt(dot(x, x) / f32(width) + f32(1e-6)))).reshape(3, HEADS, depth)
            for h in range(HEADS):
                for j in range(depth):
                    keys[h, t, j], values[h, t, j] = z[1, h, j], z[2, h, j]
                scores = keys[h, : t + 1] @ z[0, h]
                top, total = scores.max(), f32(0)
                for s in range(t + 1):
                    scores[s] = np.exp((scores[s] - top) * f32(depth**-0.5))
                    total += scores[s]
                np.dot(scores, values[h, : t + 1], mixed[h])
                for j in range(depth):
                    mixed[h, j] /= total
            token = text[k, t] = np.argmax(unembed @ (x + out @ mixed.ravel()) + noise[k, t])
    return (text,)


@njit
def pivoted_lu(matrices):
    factors, n = matrices.copy(), matrices.shape[1]
    orders = np.empty((len(matrices), n), np.int64)
    for m in range(len(factors)):
        a, order = factors[m], orders[m]
        for i in range(n):
            order[i] = i
        for k in range(n - 1):
            pivot, largest = k, abs(a[k, k])
            for i in range(k + 1, n):
                if abs(a[i, k]) > largest:
                    pivot, largest = i, abs(a[i, k])
            order[k], order[pivot] = order[pivot], order[k]
            for j in range(n):
                a[k, j], a[pivot, j] = a[pivot, j], a[k, j]
            scale = 1 / a[k, k]
            for i in range(u64(k + 1), u64(n)):
                a[i, k] = factor = a[i, k] * scale
                for j in range(u64(k + 1), u64(n)):
                    a[i, j] -= factor * a[k, j]
    return factors, orders


@njit
def newton_fractal(re, im):
    counts, steps, three = np.zeros(3), 0, f32(3)
    for i in range(len(re)):
        x, y = re[i], im[i]
        for _ in range(40):
            real, imaginary = x * (x * x - three * y * y) - f32(1), y * (three * x * x - y * y)
            if real * real + imaginary * imaginary <= f32(1e-8):
                break
            r2 = x * x + y * y
            scale = f32(1) / (three * r2 * r2)
            x, y = f32(2 / 3) * x + (x * x - y * y) * scale, y * (f32(2 / 3) - f32(2) * x * scale)
            steps += 1
        counts[0 if x > 0 else 1 if y > 0 else 2] += 1
    return counts / len(re), steps / len(re)


@njit
def top2_experts(router, up, down, tokens):
    """Groups the tokens by expert, so that each expert is two matrix products."""
    (n, width), scores, out = tokens.shape, tokens @ router, np.zeros_like(tokens)
    members, gates = np.empty((len(up), n), np.int64), np.empty((len(up), n), f32)
    counts = np.zeros(len(up), np.int64)
    for token, row in enumerate(scores):
        first = np.argmax(row)
        top, row[first] = row[first], -HUGE
        second = np.argmax(row)
        gate = f32(1) / (f32(1) + np.exp(row[second] - top))
        for e, share in ((first, gate), (second, f32(1) - gate)):
            members[e, counts[e]], gates[e, counts[e]] = token, share
            counts[e] += 1
    for e in range(len(up)):
        group = np.empty((counts[e], width), f32)
        for i in range(counts[e]):
            source = tokens[members[e, i]]
            for j in range(width):
                group[i, j] = source[j]
        group = np.maximum(group @ up[e], f32(0)) @ down[e]
        for i in range(counts[e]):
            target, gate = out[members[e, i]], gates[e, i]
            for j in range(width):
                target[j] += gate * group[i, j]
    return (out,)


@njit
def sparse_cg(columns, values, rhs):
    inverse, x, r, q = 1 / values[:, 0], np.zeros_like(rhs), rhs.copy(), np.empty_like(rhs)
    p, n = inverse * rhs, 0
    start = rz = dot(r, p)
    while rz > 1e-18 * start:
        pq = new = 0.0
        for i in range(len(p)):
            total = 0.0
            for k in range(7):  # a constant, so that LLVM unrolls the loop
                total += values[i, k] * p[np.uint32(columns[i, k])]
            q[i] = total
            pq += p[i] * total
        alpha = rz / pq
        for i in range(len(p)):
            x[i] += alpha * p[i]
            r[i] -= alpha * q[i]
            new += inverse[i] * r[i] * r[i]
        for i in range(len(p)):
            p[i] = inverse[i] * r[i] + new / rz * p[i]
        n, rz = n + 1, new
    return n, x


@njit
def relax(u, f, keep, rate, out):
    """out = keep u + rate residual, away from the border."""
    for i in range(1, len(u) - 1):
        north, row, south, source, new = u[i - 1], u[i], u[i + 1], f[i], out[i]
        for j in range(len(row) - 2):
            around = north[j + 1] + south[j + 1] + row[j] + row[j + 2]
            new[j + 1] = (keep - 4 * rate) * row[j + 1] + rate * (source[j + 1] + around)


@njit
def smooth(u, f, spare):
    relax(u, f, 1.0, 0.2, spare)
    relax(spare, f, 1.0, 0.2, u)


@njit
def restrict(r, coarse, line):
    for i in range(1, len(coarse) - 1):
        north, row, south, out = r[2 * i - 1], r[2 * i], r[2 * i + 1], coarse[i]
        for j in range(len(r)):
            line[j] = 0.5 * (north[j] + south[j]) + row[j]
        for j in range(len(coarse) - 2):
            out[j + 1] = 0.5 * (line[u64(2 * j + 1)] + line[u64(2 * j + 3)]) + line[u64(2 * j + 2)]


@njit
def add_prolonged(e, u):
    for i in range(1, len(u) - 1):
        above, below, row = e[i // 2], e[(i + 1) // 2], u[i]
        for j in range(len(e) - 1):
            here = above[j] + below[j]
            row[u64(2 * j)] += 0.5 * here
            row[u64(2 * j + 1)] += 0.25 * (here + above[j + 1] + below[j + 1])


@njit
def multigrid(source, cycles):
    us, fs, spares = [np.zeros_like(source)], [source], [np.zeros_like(source)]
    while len(us[-1]) > 9:
        n = len(us[-1]) // 2 + 1
        us.append(np.zeros((n, n)))
        fs.append(np.zeros((n, n)))
        spares.append(np.zeros((n, n)))
    line, last = np.empty(len(source)), len(us) - 1
    for _ in range(cycles):
        for k in range(last + 1):
            smooth(us[k], fs[k], spares[k])
            if k < last:
                relax(us[k], fs[k], 0.0, 1.0, spares[k])
                restrict(spares[k], fs[k + 1], line)
                us[k + 1].fill(0)
        for k in range(last, -1, -1):
            if k < last:
                add_prolonged(us[k + 1], us[k])
            smooth(us[k], fs[k], spares[k])
    return (us[0],)
