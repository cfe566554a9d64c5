/* The numbers by which the plugin knows functions and tasks. Calls need the model's lock. */
#pragma once

#include "host/guest/target.h"
#include "host/helpers/plugin/shared.h"
#include "host/sample/sample.h"

struct keys;

struct keys *keys_new(const struct target_config *config, struct tcg_shared *shared);
void keys_free(struct keys *keys);

/* They answer TCG_STOP_NEW_CODE and TCG_STOP_NEW_TASK. */
void keys_name_function(struct keys *keys, unsigned vcpu, struct tcg_stop *stop);
void keys_name_task(struct keys *keys, unsigned vcpu, struct tcg_stop *stop);

/* After sampler_enter(): whether the vCPU's per-CPU data has moved since we told the plugin. */
bool keys_task_has_moved(const struct keys *keys, unsigned vcpu);

/* A number from the plugin is not trusted: one that is out of range reads as 'unknown'. */
const struct sample_place *keys_place(const struct keys *keys, uint32_t function);
const struct task *keys_task(const struct keys *keys, union tcg_key key); /* or NULL */
uint64_t keys_stack_key(const struct keys *keys, union tcg_key key, unsigned event);
