"""One process of a sweep. Arguments: the checkpoint, CPU devices, and for two processes a port and an index."""

import sys

import jax

import jsiirv as js


def main(path, devices, *cluster):
    jax.config.update("jax_platforms", "cpu")
    jax.config.update("jax_num_cpu_devices", int(devices))
    if cluster:
        address = f"127.0.0.1:{cluster[0]}"
        jax.distributed.initialize(
            address, 2, int(cluster[1]), coordinator_bind_address=address, cluster_detection_method="deactivate"
        )
    key, target, learner = jax.random.key(0), js.poisson_binomial([0.3] * 9), js.learners.Empirical()
    options = {"trials": 60_001, "chunk": 1000, "devices": jax.devices()}
    result = js.sweep(key, {"t": target}, {"e": learner}, samples=[10, 500], checkpoint=path, **options)
    staged = jax.jit(lambda key: js.run_trials(key, target, learner, samples=500, **options).errors.mean())(key)
    print(result.errors[0, 0, 1].mean(), staged)


if __name__ == "__main__":
    main(*sys.argv[1:])
