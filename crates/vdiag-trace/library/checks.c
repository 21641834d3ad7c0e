#include "checks.h"

#include <stdlib.h>
#include <string.h>

#include "attention.h"
#include "channel.h"
#include "copies.h"
#include "on_the_cpu.h"
#include "rows.h"
#include "seen.h"
#include "sketch.h"
#include "wrong_result.h"

// How many values of a result are compared: for the first node of a shape, and for each other node of that shape.
enum { VALUES_OF_THE_FIRST = 1 << 17, VALUES_OF_THE_OTHERS = 1 << 13 };
// Each row of attention takes a pass over the keys, so fewer are compared.
enum { PASSES_FOR_THE_FIRST = 32, PASSES_FOR_THE_OTHERS = 4 };
// So many rows of a wrong product show what is wrong with it.
enum { ROWS_DESCRIBED = 128 };

typedef enum { NOT_DUE, FIRST_OF_ITS_SHAPE, ANOTHER_OF_ITS_SHAPE, RECOMPUTED } turn;

static struct {
    const tensor *node;
    sample reference;
} expected;

static struct {
    unsigned long long products, others;
    // The largest share of its limit that a sound result's error has reached.
    double closest;
} checked;

bool checks_results(void) {
    static int is_asked_for = -1;
    if (is_asked_for < 0) is_asked_for = getenv("VDIAG_TRACE_CHECK") != NULL;
    return is_asked_for;
}

bool is_recomputed(const tensor *node) {
    static const char *names;
    if (!names) names = getenv("VDIAG_TRACE_RECOMPUTE");
    if (!names || !*names) return false;
    char weight[NAME_BYTES];
    return is_listed(ggml.op_desc(node), names) || (find_any_weight(node, weight) && is_listed(weight, names));
}

static uint64_t with_the_shape(uint64_t hash, const tensor *values) {
    return hash_bytes(hash + (uint64_t)values->type, values->ne, sizeof values->ne);
}

static turn turn_of(const tensor *node, void *backend) {
    if (is_recomputed(node)) return RECOMPUTED;
    uint64_t shape = with_the_shape(scrambled((uintptr_t)backend) + (uint64_t)node->op, node);
    shape = hash_bytes(shape, node->op_params, sizeof node->op_params);
    // A name such as "ffn_norm-3" tells one block's node from another's.
    uint64_t names = hash_text(0, node->name);
    for (int index = 0; index < MAX_SOURCES; index++) {
        if (!node->src[index]) continue;
        shape = with_the_shape(shape, node->src[index]);
        names = hash_text(names, node->src[index]->name);
    }
    if (!is_first_sight(shape ^ names)) return NOT_DUE;
    return is_first_sight(shape) ? FIRST_OF_ITS_SHAPE : ANOTHER_OF_ITS_SHAPE;
}

static int64_t rows_for(const tensor *node, turn due) {
    if (due == RECOMPUTED) return ALL_ROWS;
    bool is_first = due == FIRST_OF_ITS_SHAPE;
    if (is_product(node) || kind_of(node) == OP_FLASH_ATTENTION)
        return is_first ? PASSES_FOR_THE_FIRST : PASSES_FOR_THE_OTHERS;
    int64_t rows = (is_first ? VALUES_OF_THE_FIRST : VALUES_OF_THE_OTHERS) / node->ne[0];
    // Each row may be a fetch from a GPU.
    int64_t most = is_first ? 512 : 16;
    return rows < 4 ? 4 : rows > most ? most : rows;
}

static obstacle multiply_some_rows(const tensor *product, int64_t most, sample *reference) {
    pairing pairs;
    obstacle found = begin_pairing(&pairs, product);
    if (!found) found = choose_written_rows(product, most, reference);
    if (!found) found = multiply_rows(&pairs, reference);
    end_pairing(&pairs);
    return found;
}

static obstacle make_reference(const tensor *node, int64_t most, sample *reference) {
    if (!can_read(node)) return UNREADABLE;
    if (is_product(node)) return multiply_some_rows(node, most, reference);
    if (only_moves_values(node)) return move_rows(node, most, reference);
    if (kind_of(node) != OP_FLASH_ATTENTION) return compute_on_the_cpu(node, most, reference);
    obstacle found = choose_written_rows(node, most, reference);
    return found ? found : attend_rows(node, reference);
}

void forget_expected_result(void) {
    free_sample(&expected.reference);
    expected.node = NULL;
    forget_operands();
}

void expect_result(const tensor *node, void *backend) {
    forget_expected_result();
    char weight[NAME_BYTES];
    // A product leaves its operands whole, so its turn comes afterwards.
    if (is_product(node) && find_weight(node, weight) >= 0) {
        expected.node = node;
        return;
    }
    // It stores nothing.
    if (kind_of(node) == OP_STORE && ggml.nbytes(node->src[0]) == 0) return;
    turn due = turn_of(node, backend);
    bool is_whole =
        !is_product(node) && kind_of(node) != OP_FLASH_ATTENTION && !only_moves_values(node) && !works_row_by_row(node);
    if (due == NOT_DUE || (due == ANOTHER_OF_ITS_SHAPE && is_whole)) return;
    // Its inputs may still be on their way to it.
    ggml.backend_synchronize(backend);
    obstacle found =
        node->type == TYPE_I32 ? UNKNOWN_OP : make_reference(node, rows_for(node, due), &expected.reference);
    if (found) return report_unchecked(node, backend, found);
    expected.node = node;
    keep_operands(node);
}

static double limit_for(const tensor *node) {
    op_kind kind = kind_of(node);
    bool rounds_its_operands =
        is_product(node) || kind == OP_FLASH_ATTENTION || kind == OP_SSM_SCAN || kind == OP_DELTA_NET;
    return rounds_its_operands ? LIMIT_OF_PRODUCTS : LIMIT_OF_THE_REST;
}

static deviation deviation_from(const tensor *node, const sample *reference) {
    sample actual;
    deviation found = {.limit = limit_for(node)};
    if (read_like(&actual, node, reference)) found = deviation_of(&actual, reference, found.limit, false);
    free_sample(&actual);
    if (!is_wrong(&found) && found.error / found.limit > checked.closest) checked.closest = found.error / found.limit;
    return found;
}

static void settle(const measured_node *measured, const sample *reference) {
    tensor *node = measured->node;
    deviation found = deviation_from(node, reference);
    bool is_replaced = is_recomputed(node) && can_write_rows(node);
    if (is_wrong(&found))
        report_wrong_result(&(wrong_result){measured->graph, measured->backend, node, found, is_replaced, NULL});

    for (int64_t index = 0; is_replaced && index < reference->count; index++) {
        write_row(node, reference->rows[index], values_at(reference, index), reference->width);
    }
    if (is_replaced) report_recomputed(node);
}

// Works the suspect rows out exactly, and more rows if they are wrong. `reference` stays empty if they are right.
static obstacle examine(const pairing *pairs, const suspects *screened, sample *reference) {
    const tensor *product = pairs->product;
    sample few;
    obstacle found = new_sample(&few, screened->count, product->ne[0]) ? NO_OBSTACLE : TOO_LARGE;
    few.usual_energy = screened->usual_energy;
    if (!found) memcpy(few.rows, screened->rows, (size_t)screened->count * sizeof *few.rows);
    if (!found) found = multiply_rows(pairs, &few);
    deviation exact = found ? (deviation){0} : deviation_from(product, &few);

    free_sample(&few);
    if (!is_wrong(&exact)) return found;

    found = choose_written_rows(product, ROWS_DESCRIBED, reference);
    for (int suspect = 0; !found && suspect < screened->count; suspect++) {
        // It takes the place of the next row that was chosen, so that they stay in order.
        int64_t place = 0;
        while (reference->rows[place] < screened->rows[suspect]) place++;
        reference->rows[place] = screened->rows[suspect];
    }
    return found ? found : multiply_rows(pairs, reference);
}

static obstacle check_a_product_with_a_weight(const measured_node *measured, sample *reference) {
    const tensor *product = measured->node;
    if (is_recomputed(product)) return multiply_some_rows(product, ALL_ROWS, reference);
    if (is_known_to_be_wrong(product, measured->backend)) return NO_OBSTACLE;
    char weight[NAME_BYTES];
    pairing pairs;
    suspects screened;
    obstacle found = begin_pairing(&pairs, product);
    if (!found) found = screen(&pairs, find_weight(product, weight) == 0 ? weight : NULL, &screened);
    if (!found && screened.count > 0) found = examine(&pairs, &screened, reference);
    end_pairing(&pairs);
    if (found != NO_ROOM) return found;

    report_unchecked(product, measured->backend, NO_ROOM);
    turn due = turn_of(product, measured->backend);
    return due == NOT_DUE ? NO_OBSTACLE : multiply_some_rows(product, rows_for(product, due), reference);
}

void check_result(const measured_node *measured) {
    if (expected.node != measured->node) return;
    obstacle found = NO_OBSTACLE;
    if (measured->is_emulated) found = EMULATED;
    else if (measured->weight[0]) found = check_a_product_with_a_weight(measured, &expected.reference);
    if (found) return report_unchecked(measured->node, measured->backend, found);
    if (expected.reference.count > 0) settle(measured, &expected.reference);
    ++*(measured->weight[0] ? &checked.products : &checked.others);
}

void tell_checks(void) {
    if (checked.products + checked.others == 0) return;
    put("{\"checked\":{\"products\":%llu,\"others\":%llu,\"closest\":%d}}\n", checked.products, checked.others,
        bits_of((float)checked.closest));
    memset(&checked, 0, sizeof checked);
}
