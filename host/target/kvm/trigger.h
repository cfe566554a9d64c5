/*
 * Triggers on the own VMM. A counter's overflow or the timer signals a vCPU's thread, KVM_RUN
 * returns, and the thread samples its own vCPU. No other thread or vCPU takes part.
 */
#pragma once

#include "host/guest/target.h"
#include "vmm/vm.h"

struct kvm_triggers;

/* Fills in @hooks for vm_prepare(). */
struct kvm_triggers *kvm_triggers_new(const struct target_config *config, struct vm *vm,
				      struct vcpu_hooks *hooks);
void kvm_triggers_free(struct kvm_triggers *triggers);
void kvm_triggers_set_mode(struct kvm_triggers *triggers, enum target_mode mode);
void kvm_triggers_reset(struct kvm_triggers *triggers);

/* Adds to @notes what the user should know of the counters. */
void kvm_triggers_note_end(const struct kvm_triggers *triggers, GPtrArray *notes);
