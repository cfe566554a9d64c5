/* Our side of the plugin: a thread for each vCPU serves its holds. */
#pragma once

#include "host/guest/target.h"
#include "host/helpers/plugin/shared.h"

struct tcg_server;

/* Before QEMU starts: tells the plugin what to do. */
struct tcg_server *tcg_server_new(const struct target_config *config, const struct ram *ram,
				  struct tcg_shared *shared);

/*
 * Once QEMU runs: waits until the plugin holds the first vCPU before its first instruction. False
 * if @end_fd is readable first.
 */
bool tcg_server_connect(struct tcg_server *server, const struct target_config *config, int end_fd);

void tcg_server_start(struct tcg_server *server);
void tcg_server_set_mode(struct tcg_server *server, enum target_mode mode);
void tcg_server_flush(struct tcg_server *server);

/* The plugin holds no vCPU from here on. */
void tcg_server_free(struct tcg_server *server);
