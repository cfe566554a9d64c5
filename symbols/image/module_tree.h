/* A folder of kernel modules, compressed or not. It needs no depmod to have been run. */
#pragma once

#include "base/bytes.h"
#include "base/owned.h"

#define MODULE_MAX_SIZE (512 * MIB)

struct module_tree;

struct module_tree *module_tree_new(const char *release);
void module_tree_free(struct module_tree *tree);
DEFINE_OWNED(module_tree);

/* Of two modules with one name, the one added first stands. Add all before the first lookup. */
void module_tree_add(struct module_tree *tree, const char *directory);

/* NULL if there is no such module. */
const char *module_tree_path(struct module_tree *tree, const char *name);

/*
 * Appends to @order, dependencies first, the modules that @name or the alias @name needs and that
 * are not there yet. A module that is built into the kernel needs none.
 */
bool module_tree_resolve(struct module_tree *tree, const char *name, GPtrArray *order,
			 GError **error);

/* The module, unpacked. */
GBytes *module_tree_read(struct module_tree *tree, const char *name, GError **error);
