"""The value and the gradient of each objective in `plain`, derived by hand, in scalar loops."""

import numpy as np

from programs.common_numba import inlined, njit, u64


@njit
def k_means(centres, points):
    cost, slope = 0.0, np.zeros_like(centres)
    for i in range(len(points)):
        nearest, winner = 1e300, 0
        for k in range(len(centres)):
            distance = 0.0
            for d in range(points.shape[1]):
                distance += (points[i, d] - centres[k, d]) ** 2
            if distance < nearest:
                nearest, winner = distance, k
        cost += nearest
        for d in range(points.shape[1]):
            slope[winner, d] += 2 * (centres[winner, d] - points[i, d])
    return cost, (slope,)


@njit
def gaussian_mixture(logits, means, log_scales, x):
    count, size = means.shape
    precision, offset = np.exp(-log_scales), logits - log_scales.sum(axis=1)
    d_means, d_scales = np.zeros_like(means), np.zeros_like(means)
    z, p, shares, total = np.empty_like(means), np.empty(count), np.zeros(count), 0.0
    for i in range(len(x)):
        top = -1e300
        for k in range(count):
            squares = 0.0
            for d in range(size):
                z[k, d] = (x[i, d] - means[k, d]) * precision[k, d]
                squares += z[k, d] ** 2
            p[k] = offset[k] - 0.5 * squares
            top = max(top, p[k])
        scale = 0.0
        for k in range(count):
            p[k] = np.exp(p[k] - top)
            scale += p[k]
        total -= top + np.log(scale)
        for k in range(count):
            share = p[k] / scale
            shares[k] += share
            for d in range(size):
                d_means[k, d] -= share * z[k, d]
                d_scales[k, d] += share * (1 - z[k, d] ** 2)
    weights = np.exp(logits)
    d_logits = len(x) * weights / weights.sum() - shares
    return total + len(x) * np.log(weights.sum()), (d_logits, d_means * precision, d_scales)


@njit
def logistic_regression(w, x, y):
    loss, slope = 0.0, np.zeros_like(w)
    for i in range(len(x)):
        z = 0.0
        for d in range(len(w)):
            z += x[i, d] * w[d]
        p = 1 / (1 + np.exp(-z))
        loss -= y[i] * np.log(p) + (1 - y[i]) * np.log(1 - p)
        miss = p - y[i]
        for d in range(len(w)):
            slope[d] += miss * x[i, d]
    return loss / len(x) + 0.01 * np.sum(w * w), (slope / len(x) + 0.02 * w,)


@inlined
def _multiply(out, a, b):
    for i in range(len(a)):
        for j in range(len(a)):
            total = 0.0
            for k in range(len(a)):
                total += a[i, k] * b[k, j]
            out[i, j] = total


@njit
def kalman_likelihood(a, q, h, ys):
    n, steps, at = len(a), len(ys), a.T.copy()
    xs, aps, phs = np.zeros((steps + 1, n)), np.empty((steps, n, n)), np.empty((steps, n))
    ss, vs, p, total = np.empty(steps), np.empty(steps), np.eye(n), 0.0
    for t in range(steps):
        _multiply(aps[t], a, p)
        _multiply(p, aps[t], at)
        s, v = 0.5, ys[t]
        for i in range(n):
            p[i, i] += q[i]
            x = ph = 0.0
            for j in range(n):
                x += a[i, j] * xs[t, j]
                ph += p[i, j] * h[j]
            xs[t + 1, i], phs[t, i] = x, ph
            s += h[i] * ph
            v -= h[i] * x
        ss[t], vs[t] = s, v
        for i in range(n):
            xs[t + 1, i] += phs[t, i] * v / s
            for j in range(n):
                p[i, j] -= phs[t, i] * phs[t, j] / s
        total += 0.5 * (np.log(s) + v * v / s)
    da, dp, work = np.zeros((n, n)), np.zeros((n, n)), np.empty((n, n))
    dq, dx, dph, spare = np.zeros(n), np.zeros(n), np.empty(n), np.empty(n)
    for t in range(steps - 1, -1, -1):
        r, v = 1 / ss[t], vs[t]
        ds, dv = 0.5 * r * (1 - v * v * r), v * r
        for i in range(n):
            row = 0.0
            for j in range(n):
                row += dp[i, j] * phs[t, j]
            dph[i] = (dx[i] * v - 2 * row) * r
            ds += phs[t, i] * (row - dx[i] * v) * r * r
            dv += dx[i] * phs[t, i] * r
        for i in range(n):
            dph[i] += ds * h[i]
            spare[i] = dx[i] - dv * h[i]
            dx[i] = 0.0
        for i in range(n):
            for j in range(n):  # The covariance is symmetric, and so is its adjoint.
                dp[i, j] += 0.5 * (dph[i] * h[j] + dph[j] * h[i])
            dq[i] += dp[i, i]
        _multiply(work, dp, aps[t])
        for i in range(n):
            for j in range(n):
                da[i, j] += 2 * work[i, j] + spare[i] * xs[t, j]
                dx[j] += a[i, j] * spare[i]
        _multiply(work, dp, a)
        _multiply(dp, at, work)
    return total, (da, dq)


@inlined
def _epidemic(y, rates):
    infections, onsets, cures = rates[0] * y[0] * y[2], rates[1] * y[1], rates[2] * y[2]
    return -infections, infections - onsets, onsets - cures


@inlined
def _epidemic_back(y, rates, d, slope):
    infections, onsets, cures = d[1] - d[0], d[2] - d[1], -d[2]
    slope[0] += infections * y[0] * y[2]
    slope[1] += onsets * y[1]
    slope[2] += cures * y[2]
    both = infections * rates[0]
    return both * y[2], onsets * rates[1], both * y[0] + cures * rates[2]


@inlined
def _step(y, h, k):
    return y[0] + h * k[0], y[1] + h * k[1], y[2] + h * k[2]


@njit
def ode_fit(rates, cases):
    y, h, loss, zero = (0.99, 0.0, 0.01), 0.01, 0.0, (0.0, 0.0, 0.0)
    path, misses = np.empty((len(cases), 10, 3)), np.empty(len(cases))
    for day in range(len(cases)):
        for n in range(10):
            path[day, n, 0], path[day, n, 1], path[day, n, 2] = y
            k1 = _epidemic(y, rates)
            k2 = _epidemic(_step(y, h / 2, k1), rates)
            k3 = _epidemic(_step(y, h / 2, k2), rates)
            k4 = _epidemic(_step(y, h, k3), rates)
            y = _step(_step(_step(_step(y, h / 6, k1), h / 3, k2), h / 3, k3), h / 6, k4)
        misses[day] = y[2] - cases[day]
        loss += misses[day] ** 2
    d, slope = zero, np.zeros(3)
    for day in range(len(cases) - 1, -1, -1):
        d = d[0], d[1], d[2] + 2 * misses[day]
        for n in range(9, -1, -1):
            y = path[day, n, 0], path[day, n, 1], path[day, n, 2]
            y2 = _step(y, h / 2, _epidemic(y, rates))
            y3 = _step(y, h / 2, _epidemic(y2, rates))
            y4 = _step(y, h, _epidemic(y3, rates))
            sixth, third = _step(zero, h / 6, d), _step(zero, h / 3, d)
            d4 = _epidemic_back(y4, rates, sixth, slope)
            d3 = _epidemic_back(y3, rates, _step(third, h, d4), slope)
            d2 = _epidemic_back(y2, rates, _step(third, h / 2, d3), slope)
            d1 = _epidemic_back(y, rates, _step(sixth, h / 2, d2), slope)
            d = _step(_step(_step(_step(d, 1.0, d4), 1.0, d3), 1.0, d2), 1.0, d1)
    return loss, (slope,)


@njit
def wave_inversion(speed, source, traces):
    (rows, columns), steps, square = speed.shape, len(source), speed * speed
    laplacians, misses = np.empty((steps, rows, columns)), np.empty_like(traces)
    before, u, misfit = np.zeros_like(speed), np.zeros_like(speed), 0.0
    for t in range(steps):
        for i in range(rows - 2):
            for j in range(columns - 2):
                here = u[i + 1, j + 1]
                curve = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j] - 4 * here
                laplacians[t, i + 1, j + 1] = curve
                before[i + 1, j + 1] = (
                    2 * here - before[i + 1, j + 1] + square[i + 1, j + 1] * curve
                )
        before[40, 40] += source[t]
        before, u = u, before
        for j in range(columns):
            misses[t, j] = u[2, j] - traces[t, j]
            misfit += misses[t, j] ** 2
    later, d, slope, w = np.zeros((4, rows, columns))
    for t in range(steps - 1, -1, -1):
        for j in range(columns):
            d[2, j] += 2 * misses[t, j]
        for i in range(1, rows - 1):
            for j in range(columns - 2):
                slope[i, j + 1] += d[i, j + 1] * laplacians[t, i, j + 1]
                w[i, j + 1] = d[i, j + 1] * square[i, j + 1]
        for i in range(rows - 2):
            for j in range(columns - 2):
                around = w[i + 2, j + 1] + w[i, j + 1] + w[i + 1, j + 2] + w[i + 1, j]
                own = 2 * d[i + 1, j + 1] - 4 * w[i + 1, j + 1]
                later[i + 1, j + 1] = own + around - later[i + 1, j + 1]
        later, d = d, later
    return misfit, (2 * speed * slope,)


@njit
def diffusion_in_loops(conductivity, start, measured):
    u, n = start.copy(), len(start) - 1
    rises, flux = np.empty((400, n)), np.empty(n)
    for t in range(400):
        for i in range(n):
            rises[t, i] = u[i + 1] - u[i]
            flux[i] = conductivity[i] * rises[t, i]
        for i in range(n - 1):
            u[i + 1] += flux[i + 1] - flux[i]
    d, slope = 2 * (u - measured), np.zeros_like(conductivity)
    first, last = d[0], d[n]
    d[0] = d[n] = 0.0
    for t in range(399, -1, -1):
        for i in range(n):
            drop = d[i] - d[i + 1]
            slope[i] += drop * rises[t, i]
            flux[i] = drop * conductivity[i]
        for i in range(n - 1):
            d[i + 1] += flux[i] - flux[i + 1]
        first, last = first - flux[0], last + flux[n - 1]
    d[0], d[n] = first, last
    return np.sum((u - measured) ** 2), (slope, d)


@njit
def hmm_forward(transition, emission, observed):
    states, steps, total = len(transition), len(observed), 0.0
    alpha, reached = np.zeros((steps + 1, states)), np.zeros((steps, states))
    alpha[0], scales = 1 / states, np.empty(steps)
    for t in range(steps):
        for i in range(states):
            for j in range(states):
                reached[t, j] += alpha[t, i] * transition[i, j]
        scale = 0.0
        for j in range(states):
            alpha[t + 1, j] = reached[t, j] * emission[j, observed[t]]
            scale += alpha[t + 1, j]
        for j in range(states):
            alpha[t + 1, j] /= scale
        scales[t] = scale
        total += np.log(scale)
    d_transition, d_emission = np.zeros_like(transition), np.zeros_like(emission)
    beta, weighted = np.ones(states), np.empty(states)
    for t in range(steps - 1, -1, -1):
        for j in range(states):
            d_emission[j, observed[t]] += beta[j] * reached[t, j] / scales[t]
            weighted[j] = beta[j] * emission[j, observed[t]] / scales[t]
        for i in range(states):
            back = 0.0
            for j in range(states):
                d_transition[i, j] += alpha[t, i] * weighted[j]
                back += transition[i, j] * weighted[j]
            beta[i] = back
    return total, (d_transition, d_emission)


@njit
def lennard_jones(positions):
    energy, slope = 0.0, np.zeros_like(positions)
    for i in range(len(positions)):
        xi, yi, zi = positions[i]
        fx = fy = fz = 0.0
        for j in range(i):
            x, y, z = xi - positions[j, 0], yi - positions[j, 1], zi - positions[j, 2]
            inverse2 = 1 / (x * x + y * y + z * z)
            inverse6 = inverse2 * inverse2 * inverse2
            energy += 4 * (inverse6 * inverse6 - inverse6)
            force = -24 * (2 * inverse6 * inverse6 - inverse6) * inverse2
            fx, fy, fz = fx + force * x, fy + force * y, fz + force * z
            slope[j, 0] -= force * x
            slope[j, 1] -= force * y
            slope[j, 2] -= force * z
        slope[i, 0] += fx
        slope[i, 1] += fy
        slope[i, 2] += fz
    return energy, (slope,)


@inlined
def _cross(a, b):
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@inlined
def _dot(a, b):
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@njit
def bundle_adjustment(cameras, points, camera_of, point_of, pixels):
    error, d_cameras, d_points = 0.0, np.zeros_like(cameras), np.zeros_like(points)
    zero = 0.0, 0.0, 0.0
    for n in range(len(pixels)):
        k, m = camera_of[n], point_of[n]
        w = cameras[k, 0], cameras[k, 1], cameras[k, 2]
        shift = cameras[k, 3], cameras[k, 4], cameras[k, 5]
        focal, k1, k2 = cameras[k, 6], cameras[k, 7], cameras[k, 8]
        x, angle = (points[m, 0], points[m, 1], points[m, 2]), np.sqrt(_dot(w, w))
        axis, c, s = _step(zero, 1 / angle, w), np.cos(angle), np.sin(angle)
        across, along = _cross(axis, x), _dot(axis, x)
        moved = _step(_step(_step(shift, c, x), s, across), along * (1 - c), axis)
        u, v = moved[0] / moved[2], moved[1] / moved[2]
        r2 = u * u + v * v
        lens = 1 + r2 * (k1 + r2 * k2)
        eu, ev = focal * lens * u - pixels[n, 0], focal * lens * v - pixels[n, 1]
        error += eu * eu + ev * ev
        d_scale = 2 * (eu * u + ev * v)
        d_cameras[k, 6] += d_scale * lens
        d_cameras[k, 7] += d_scale * focal * r2
        d_cameras[k, 8] += d_scale * focal * r2 * r2
        d_r2 = d_scale * focal * (k1 + 2 * r2 * k2)
        du, dv = 2 * (eu * focal * lens + d_r2 * u), 2 * (ev * focal * lens + d_r2 * v)
        d = du / moved[2], dv / moved[2], -(du * u + dv * v) / moved[2]
        d_along = _dot(d, axis)
        dx = _step(_step(_step(zero, c, d), s, _cross(d, axis)), d_along * (1 - c), axis)
        d_axis = _step(_step(zero, s, _cross(x, d)), along * (1 - c), d)
        d_axis = _step(d_axis, d_along * (1 - c), x)
        d_angle = c * _dot(d, across) - s * (_dot(d, x) - d_along * along)
        dw = _step(_step(zero, 1 / angle, d_axis), d_angle - _dot(d_axis, axis) / angle, axis)
        for i in range(3):
            d_cameras[k, i] += dw[i]
            d_cameras[k, 3 + i] += d[i]
            d_points[m, i] += dx[i]
    return error, (d_cameras, d_points)


@njit
def character_rnn(embed, recur, unembed, text):
    steps, size, loss = len(text), len(recur), 0.0
    states, d_logits = np.zeros((steps, size)), np.zeros((steps, len(unembed)))
    for t in range(1, steps):
        sums = recur @ states[t - 1]
        for i in range(size):
            states[t, i] = np.tanh(embed[i, text[t - 1]] + sums[i])
        p = np.exp(unembed @ states[t])
        d_logits[t] = p / p.sum()
        loss -= np.log(d_logits[t, text[t]])
        d_logits[t, text[t]] -= 1
    d_embed, d_sums, later = np.zeros_like(embed), d_logits @ unembed, np.zeros(size)
    for t in range(steps - 1, 0, -1):
        for i in range(size):
            d_sums[t, i] = (d_sums[t, i] + later[i]) * (1 - states[t, i] ** 2)
            d_embed[i, text[t - 1]] += d_sums[t, i]
        later = d_sums[t] @ recur
    return loss, (d_embed, d_sums[1:].T @ states[:-1], d_logits.T @ states)


@njit
def garch(theta, returns):
    mean, omega, alpha, beta = theta
    variance, total = np.ones(len(returns)), 0.5 * (returns[0] - mean) ** 2
    for t in range(1, len(returns)):
        variance[t] = omega + alpha * (returns[t - 1] - mean) ** 2 + beta * variance[t - 1]
        total += 0.5 * (np.log(variance[t]) + (returns[t] - mean) ** 2 / variance[t])
    d_mean, d_omega, d_alpha, d_beta, d = mean - returns[0], 0.0, 0.0, 0.0, 0.0
    for t in range(len(returns) - 1, 0, -1):
        inverse, error, earlier = 1 / variance[t], returns[t] - mean, returns[t - 1] - mean
        d = beta * d + 0.5 * inverse * (1 - error * error * inverse)
        d_mean -= error * inverse + 2 * alpha * earlier * d
        d_omega += d
        d_alpha += d * earlier * earlier
        d_beta += d * variance[t - 1]
    return total, (np.array([d_mean, d_omega, d_alpha, d_beta]),)


@njit
def matrix_factorisation(users, items, user_of, item_of, ratings):
    loss, d_users, d_items = 0.0, 0.2 * users, 0.2 * items
    for n in range(len(ratings)):
        u, i, miss = user_of[n], item_of[n], -ratings[n]
        for k in range(users.shape[1]):
            miss += users[u, k] * items[i, k]
        loss += miss * miss
        for k in range(users.shape[1]):
            d_users[u, k] += 2 * miss * items[i, k]
            d_items[i, k] += 2 * miss * users[u, k]
    return loss + 0.1 * (np.sum(users**2) + np.sum(items**2)), (d_users, d_items)


@njit
def soft_time_warping(x, y):
    n, m = len(x), len(y)
    r, shares = np.full((n + 1, m + 1), 1e30), np.empty((n, m, 3))
    r[0, 0] = 0.0
    for i in range(n):
        for j in range(m):
            least = min(r[i, j + 1], r[i + 1, j], r[i, j])
            a, b = np.exp(least - r[i, j + 1]), np.exp(least - r[i + 1, j])
            c = np.exp(least - r[i, j])
            total = a + b + c
            shares[i, j, 0], shares[i, j, 1], shares[i, j, 2] = a / total, b / total, c / total
            r[i + 1, j + 1] = (x[i] - y[j]) ** 2 + least - np.log(total)
    d, slope = np.zeros_like(r), np.zeros(n)
    d[n, m] = 1.0
    for i in range(n - 1, -1, -1):
        for j in range(m - 1, -1, -1):
            here = d[i + 1, j + 1]
            slope[i] += 2 * here * (x[i] - y[j])
            d[i, j + 1] += here * shares[i, j, 0]
            d[i + 1, j] += here * shares[i, j, 1]
            d[i, j] += here * shares[i, j, 2]
    return r[n, m], (slope,)


@njit
def polynomial_fit(coefficients, ts):
    total, slope, powers = 0.0, np.zeros_like(coefficients), np.empty_like(coefficients)
    for t in ts:
        miss, power = np.sign(t), 1.0
        for j in range(len(powers)):
            miss -= coefficients[j] * power
            powers[j] = power
            power *= t
        total += miss * miss
        for j in range(len(powers)):
            slope[j] -= miss * powers[j]
    return 0.5 * total, (slope,)


@njit
def triangular_solves(lower, loads):
    total, slope, n = 0.0, np.zeros_like(lower), len(lower)
    x = np.empty(n)
    for load in loads:
        for i in range(n):
            rest = load[i]
            for j in range(i):
                rest -= lower[i, j] * x[j]
            x[i] = rest / (20 + lower[i, i])
            total += x[i] ** 2
        d = 2 * x
        for i in range(n - 1, -1, -1):
            d_rest = d[i] / (20 + lower[i, i])
            slope[i, i] -= d_rest * x[i]
            for j in range(i):
                slope[i, j] -= d_rest * x[j]
                d[j] -= d_rest * lower[i, j]
    return total, (slope,)


@inlined
def _field(x, y):
    """The gradient of 1 / r, and its Hessian."""
    inverse = 1 / (x * x + y * y)
    cube = inverse * np.sqrt(inverse)
    fifth = 3 * cube * inverse
    return -x * cube, -y * cube, fifth * x * x - cube, fifth * x * y, fifth * y * y - cube


@njit
def charged_particle(w, steps):
    x, y, vx, vy, dt, shift = 0.0, 8.0, 0.75, 0.0, 1e-3, w.item() - 10
    path = np.empty((steps.item(), 2))
    for n in range(len(path)):
        path[n, 0], path[n, 1] = x, y
        a, b = _field(x - 10, y + shift), _field(x - 10, y)
        x, y, vx, vy = x + dt * vx, y + dt * vy, vx - dt * (a[0] + b[0]), vy - dt * (a[1] + b[1])
    dx, dy, dvx, dvy, dw = 2 * x, 2 * y, 0.0, 0.0, 0.0
    for n in range(len(path) - 1, -1, -1):
        a, b = _field(path[n, 0] - 10, path[n, 1] + shift), _field(path[n, 0] - 10, path[n, 1])
        fx, fy = -dt * dvx, -dt * dvy
        dvx, dvy = dvx + dt * dx, dvy + dt * dy
        dx += fx * (a[2] + b[2]) + fy * (a[3] + b[3])
        dy += fx * (a[3] + b[3]) + fy * (a[4] + b[4])
        dw += fx * a[3] + fy * a[4]
    return x * x + y * y, (dw,)


@njit
def log_sum_exp(x):
    top, slope, total = x.max(), np.empty_like(x), 0.0
    for i in range(len(x)):
        slope[i] = np.exp(x[i] - top)
        total += slope[i]
    slope *= 1 / total
    return top + np.log(total), (slope,)


@njit
def hinge_loss(w, x, labels):
    loss, scores, weights = 0.0, x @ w.T, np.zeros((len(x), len(w)))
    for i in range(len(x)):
        for j in range(len(w)):
            margin = scores[i, j] - scores[i, labels[i]] + 1
            if j != labels[i] and margin > 0:
                loss += margin
                weights[i, j] += 1
                weights[i, labels[i]] -= 1
    return loss, (weights.T @ x,)


@njit
def cox_regression(beta, x, died):
    at_risk, loss, weighted, slope = 0.0, 0.0, np.zeros_like(beta), np.zeros_like(beta)
    for i in range(len(x)):
        eta = 0.0
        for j in range(len(beta)):
            eta += x[i, j] * beta[j]
        risk = np.exp(eta)
        at_risk += risk
        for j in range(len(beta)):
            weighted[j] += risk * x[i, j]
        if died[i]:
            loss -= eta - np.log(at_risk)
            for j in range(len(beta)):
                slope[j] += weighted[j] / at_risk - x[i, j]
    return loss, (slope,)


@njit
def holt_winters(smoothing, first_season, sales):
    alpha, beta, gamma = smoothing
    season, saved = first_season.copy(), np.empty((len(sales), 3))
    level, trend, errors, at = sales[0], 0.0, 0.0, 0
    for t, y in enumerate(sales):
        s, previous = season[at], level
        saved[t, 0], saved[t, 1], saved[t, 2] = s, level, trend
        errors += (y - (level + trend) * s) ** 2
        level = alpha * y / s + (1 - alpha) * (level + trend)
        trend = beta * (level - previous) + (1 - beta) * trend
        season[at] = gamma * y / level + (1 - gamma) * s
        at = at + 1 if at + 1 < len(season) else 0
    d_season = np.zeros_like(season)
    d_alpha = d_beta = d_gamma = d_level = d_trend = 0.0
    for t in range(len(sales) - 1, -1, -1):
        at = at - 1 if at else len(season) - 1
        y, s, previous, trend, ds = sales[t], saved[t, 0], saved[t, 1], saved[t, 2], d_season[at]
        per_level, per_s, ahead = 1 / level, 1 / s, previous + trend
        d_gamma += ds * (y * per_level - s)
        d_beta += d_trend * (level - ahead)
        d_level += beta * d_trend - ds * gamma * y * per_level**2
        d_alpha += d_level * (y * per_s - ahead)
        miss = 2 * (ahead * s - y)
        d_season[at] = (1 - gamma) * ds - d_level * alpha * y * per_s**2 + miss * ahead
        d_ahead = (1 - alpha) * d_level + miss * s
        d_level, d_trend = d_ahead - beta * d_trend, d_ahead + (1 - beta) * d_trend
        level = previous
    return errors, (np.array([d_alpha, d_beta, d_gamma]), d_season)


@inlined
def _wrap_ends(x):
    """Two ghost cells at each end stand for the other end."""
    x[0], x[1], x[-2], x[-1] = x[-4], x[-3], x[2], x[3]


@inlined
def _lorenz_step(out, base, x, dt):
    for i in range(len(x) - 4):
        out[i + 2] = base[i + 2] + dt * ((x[i + 3] - x[i]) * x[i + 1] - x[i + 2] + 8)
    _wrap_ends(out)


@inlined
def _lorenz_pull(out, d, x, dt):
    _wrap_ends(d)
    for i in range(len(x) - 4):
        through = d[i + 1] * x[i] - d[i + 4] * x[i + 3] + d[i + 3] * (x[i + 4] - x[i + 1])
        out[i + 2] = dt * (through - d[i + 2])


@njit
def lorenz_assimilation(start, observed):
    n, steps, dt, cost = len(start), 5 * len(observed), 0.002, 0.5 * np.sum(start**2)
    xs, halves = np.empty((steps + 1, n + 4)), np.empty((steps, n + 4))
    xs[0, 2:-2] = start
    _wrap_ends(xs[0])
    for t in range(steps):
        _lorenz_step(halves[t], xs[t], xs[t], 0.5 * dt)
        _lorenz_step(xs[t + 1], xs[t], halves[t], dt)
    d, d_half, more = np.zeros(n + 4), np.zeros(n + 4), np.zeros(n + 4)
    for t in range(steps - 1, -1, -1):
        if t % 5 == 4:
            for i in range(n // 2):
                miss = xs[t + 1, 2 * i + 2] - observed[t // 5, i]
                cost += 0.5 * miss * miss
                d[2 * i + 2] += miss
        _lorenz_pull(d_half, d, halves[t], dt)
        _lorenz_pull(more, d_half, xs[t], 0.5 * dt)
        for i in range(n + 4):
            d[i] += d_half[i] + more[i]
    return cost, (d[2:-2] + start,)


@njit
def elastic_mesh(nodes, triangles, rest_inverse):
    energy, slope = 0.0, np.zeros_like(nodes)
    for e in range(len(triangles)):
        a, b, c, r = triangles[e, 0], triangles[e, 1], triangles[e, 2], rest_inverse[e]
        ux, uy = nodes[b, 0] - nodes[a, 0], nodes[b, 1] - nodes[a, 1]
        vx, vy = nodes[c, 0] - nodes[a, 0], nodes[c, 1] - nodes[a, 1]
        f00, f01 = ux * r[0, 0] + vx * r[1, 0], ux * r[0, 1] + vx * r[1, 1]
        f10, f11 = uy * r[0, 0] + vy * r[1, 0], uy * r[0, 1] + vy * r[1, 1]
        area = f00 * f11 - f01 * f10
        log_area = np.log(area)
        energy += 0.5 * (f00**2 + f01**2 + f10**2 + f11**2 - 2) - log_area + 2 * log_area**2
        k = (4 * log_area - 1) / area
        stress = (f00 + k * f11, f01 - k * f10), (f10 - k * f01, f11 + k * f00)
        for axis, (p, q) in enumerate(stress):
            du, dv = p * r[0, 0] + q * r[0, 1], p * r[1, 0] + q * r[1, 1]
            slope[a, axis] -= du + dv
            slope[b, axis] += du
            slope[c, axis] += dv
    return energy, (slope,)


@njit
def total_variation(image, noisy):
    rows, columns = image.shape
    total, slope = 0.0, np.empty_like(image)
    above, down, across = np.zeros(columns), np.zeros(columns), np.zeros(columns + 1)
    for i in range(rows):
        if i + 1 < rows:
            for j in range(columns - 1):
                a, b = image[i + 1, j] - image[i, j], image[i, j + 1] - image[i, j]
                norm = np.sqrt(a * a + b * b + 1e-4)
                total += 0.2 * norm
                down[j], across[j + 1] = a * (0.2 / norm), b * (0.2 / norm)
        else:
            down[:], across[:] = 0.0, 0.0
        for j in range(columns):
            miss = image[i, j] - noisy[i, j]
            total += 0.5 * miss * miss
            slope[i, j] = miss + above[j] - down[j] + across[j] - across[j + 1]
        above, down = down, above
    return total, (slope,)


@njit
def asian_option(market, volatility, shocks):
    spot, rate = market
    paths, steps = shocks.shape
    dt, prices, slope = 1 / steps, np.empty(steps), np.zeros(steps)
    drift, root = (rate - 0.5 * volatility**2) * dt, np.sqrt(dt)
    payoff = d_spot = d_rate = 0.0
    for p in range(paths):
        price, average = spot, 0.0
        for t in range(steps):
            price *= np.exp(drift[t] + volatility[t] * root * shocks[p, t])
            prices[t] = price / steps
            average += prices[t]
        if average > 100:
            payoff += average - 100
            d_spot += average / spot
            later = 0.0
            for t in range(steps - 1, -1, -1):
                later += prices[t]
                d_rate += later * dt
                slope[t] += later * (root * shocks[p, t] - volatility[t] * dt)
    scale = np.exp(-rate) / paths
    return scale * payoff, (scale * np.array([d_spot, d_rate - payoff]), scale * slope)


@njit
def random_field(transition, scores, tags):
    steps, n = scores.shape
    shares, sums = np.empty((steps, n, n)), np.zeros((steps, n))
    alpha, top, gold = scores[0].copy(), np.empty(n), scores[0, tags[0]]
    for t in range(1, steps):
        top[:] = -1e300
        for i in range(n):
            for j in range(n):
                top[j] = max(top[j], alpha[i] + transition[i, j])
        for i in range(n):
            for j in range(n):
                shares[t, i, j] = np.exp(alpha[i] + transition[i, j] - top[j])
                sums[t, j] += shares[t, i, j]
        for j in range(n):
            alpha[j] = scores[t, j] + top[j] + np.log(sums[t, j])
        gold += transition[tags[t - 1], tags[t]] + scores[t, tags[t]]
    last = np.exp(alpha - alpha.max())
    d_transition, d_scores = np.zeros_like(transition), np.empty_like(scores)
    d_scores[-1] = last / last.sum()
    for t in range(steps - 1, 0, -1):
        for j in range(n):
            top[j] = d_scores[t, j] / sums[t, j]
        for i in range(n):
            total = 0.0
            for j in range(n):
                d_transition[i, j] += top[j] * shares[t, i, j]
                total += top[j] * shares[t, i, j]
            d_scores[t - 1, i] = total
        d_transition[tags[t - 1], tags[t]] -= 1
        d_scores[t, tags[t]] -= 1
    d_scores[0, tags[0]] -= 1
    return alpha.max() + np.log(last.sum()) - gold, (d_transition, d_scores)


@njit
def recursive_filter(b, a, x, wanted):
    y = np.zeros(len(x))
    for n in range(len(b), len(x)):
        total = 0.0
        for k in range(len(b)):
            total += b[k] * x[u64(n - k)]
        for k in range(len(a)):
            total -= a[k] * y[u64(n - 1 - k)]
        y[n] = total
    d, da, db = 2 / len(x) * (y - wanted), np.zeros_like(a), np.zeros_like(b)
    for n in range(len(x) - 1, len(b) - 1, -1):
        here = d[n]
        for k in range(len(a)):
            da[k] -= here * y[u64(n - 1 - k)]
            d[u64(n - 1 - k)] -= here * a[k]
        for k in range(len(b)):
            db[k] += here * x[u64(n - k)]
    return np.mean((y - wanted) ** 2), (db, da)


@njit
def implicit_heat(conductivity, start, measured):
    """The matrix is symmetric, so the adjoint solves with the same factors."""
    n, k = len(start), conductivity
    us, inverses = np.empty((101, n)), np.empty((100, n))
    us[0] = start
    for t in range(100):
        u, x, inverse, c, carried = us[t], us[t + 1], inverses[t], 0.0, 0.0
        for i in range(n):
            inverse[i] = 1 / (1 + k[i] + k[i + 1] + 0.1 * u[i] ** 2 - k[i] * c)
            c = k[i + 1] * inverse[i]
            x[i] = carried = (u[i] + k[i] * carried) * inverse[i]
        for i in range(n - 2, -1, -1):
            x[i] = carried = x[i] + k[i + 1] * inverse[i] * carried
    d, slope = 2 * (us[100] - measured), np.zeros_like(k)
    for t in range(99, -1, -1):
        u, x, inverse, carried = us[t], us[t + 1], inverses[t], 0.0
        for i in range(n):
            d[i] = carried = (d[i] + k[i] * carried) * inverse[i]
        for i in range(n - 2, -1, -1):
            d[i] = carried = d[i] + k[i + 1] * inverse[i] * carried
        slope[0] -= d[0] * x[0]
        slope[n] -= d[n - 1] * x[n - 1]
        for i in range(n - 1):
            slope[i + 1] -= (d[i + 1] - d[i]) * (x[i + 1] - x[i])
        for i in range(n):
            d[i] *= 1 - 0.2 * u[i] * x[i]
    return np.sum((us[100] - measured) ** 2), (slope,)


@njit
def neighbour_embedding(y, p):
    """Each pair is visited once, and the affinities add up to one."""
    n, total, loss = len(y), 0.0, 0.0
    pull, push = np.zeros_like(y), np.zeros_like(y)
    for i in range(n):
        for j in range(i):
            dx, dy = y[i, 0] - y[j, 0], y[i, 1] - y[j, 1]
            kernel = 1 / (1 + dx * dx + dy * dy)
            total += 2 * kernel
            loss -= 2 * p[i, j] * np.log(kernel)
            for axis, step in enumerate((dx * kernel, dy * kernel)):
                pull[i, axis] += p[i, j] * step
                pull[j, axis] -= p[i, j] * step
                push[i, axis] += kernel * step
                push[j, axis] -= kernel * step
    return loss + np.log(total), (4 * (pull - push / total),)
