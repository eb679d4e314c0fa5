summary: Every family of knowledge probes, with no training
tasks: [lama, lama_uhn, negated, misprimed, bear, bias, pararel]
