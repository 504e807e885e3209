// The fused update: one read-modify-write of the weights and the state of each distinct row. A row
// that it would leave with NaN, or with more than its type holds, is not written.
//
// It follows the definition of a `struct Rule`, which heter-optim writes from a traced rule.
#include "half.cuh"

static_assert(Rule::HYPERS <= MAX_HYPERS, "too many hyperparameters");
static_assert(Rule::ELEMENT_STATES + Rule::ROW_STATES <= MAX_STATES, "too many pieces of state");

#define FOR_STATE(s, count) _Pragma("unroll") for (int s = 0; s < count; ++s)

// One row, as a rule sees it. Each lane reads and writes only its own pieces.
template <int N, bool HALF>
struct Row {
    // An array may not be empty, so each has a spare entry that nothing touches.
    static constexpr int STATES = Rule::ELEMENT_STATES;

    const Team& team;
    const Shape& shape;
    const float* gradient;
    float* weights;
    bool checked;
    // For 16-bit weights: their type, and the row's random number.
    const Rows& type;
    u32 noise;
    float* states[STATES + 1];
    bool overflowed;

    struct Elements {
        Piece<N> w, g;
        float state[N][STATES + 1];
    };

    __device__ __forceinline__ Elements read(u32 piece) const {
        Elements e;
        e.w = HALF ? load_half<N>(type.float16, weights, piece) : load<N>(weights, piece);
        e.g = load<N>(gradient, piece);
        FOR_STATE(s, STATES) {
            const Piece<N> state = load<N>(states[s], piece);
            FOR_PIECE(c) e.state[c][s] = state.at[c];
        }
        return e;
    }

    __device__ __forceinline__ float dim() const { return float(shape.dim); }

    template <class Term>
    __device__ __forceinline__ float sum(Term term) const {
        return row_sum<N>(team, shape.dim, [&](u32 piece) {
            Elements e = read(piece);
            Piece<N> terms;
            FOR_PIECE(c) terms.at[c] = term(e.w.at[c], e.g.at[c], e.state[c]);
            return terms;
        });
    }

    // Stores what `step` makes of each element, unless any of that or of `row_state` is not finite.
    template <class Step>
    __device__ __forceinline__ void store(Step step, const float* row_state) {
        Elements e;
        bool finite = true;
        FOR_STATE(s, Rule::ROW_STATES) finite &= isfinite(row_state[s]);
        FOR_LANE(piece, team, shape) {
            e = read(piece);
            FOR_PIECE(c) {
                step(e.w.at[c], e.g.at[c], e.state[c]);
                finite &= HALF ? fabsf(e.w.at[c]) <= largest(type) : isfinite(e.w.at[c]);
                FOR_STATE(s, STATES) finite &= isfinite(e.state[c][s]);
            }
        }
        overflowed = team.any(checked && !finite);
        if (overflowed) return;
        FOR_LANE(piece, team, shape) {
            // A lane that has one piece still holds it.
            if (shape.dim / N > team.size) {
                e = read(piece);
                FOR_PIECE(c) step(e.w.at[c], e.g.at[c], e.state[c]);
            }
            HALF ? store_randomly(type.float16, weights, piece, e.w, noise)
                 : ::store(weights, piece, e.w);
            FOR_STATE(s, STATES) {
                Piece<N> state;
                FOR_PIECE(c) state.at[c] = e.state[c][s];
                ::store(states[s], piece, state);
            }
        }
    }
};

template <int N, bool HALF>
DEVICE void update(const UpdateRows& a) {
    const Team team(a.shape);
    FOR_TEAM(i, team, count_of(a.len)) {
        const u32 number = a.rows ? a.rows[i] : i;
        if (number == NONE) continue;
        const u32 lone = a.lone.sources ? a.lone.sources[i] : NONE;
        const float* sum = lone == NONE ? row_of(a.sums, i) : row_of(a.lone.gradients, lone);
        const u32 noise = HALF ? u32(mix(a.undone.keys[i] ^ a.noise)) : 0;
        float* weights = row_of(a.weights, number);
        Row<N, HALF> row{team, a.shape, sum, weights, a.undone.flag != nullptr, a.weights, noise};
        FOR_STATE(s, Rule::ELEMENT_STATES) row.states[s] = row_of(a.states[s], number);
        // The first lane alone touches the row's own state, and shares it with the others.
        const Rows* columns = a.states + Rule::ELEMENT_STATES;
        float state[Rule::ROW_STATES + 1];
        FOR_STATE(s, Rule::ROW_STATES) {
            const float* own = row_of(columns[s], number);
            state[s] = team.lane == 0 ? *own : 0.0f;
        }
        FOR_STATE(s, Rule::ROW_STATES) state[s] = team.share(state[s], 0);
        Rule::update(row, a.hyper, state);
        if (team.lane != 0) continue;
        if (row.overflowed) {
            atomicAdd(a.undone.totals, 1ull);
            atomicMin(a.undone.totals + 1, a.undone.keys[i]);
            poke(a.undone.flag, 1);
        } else {
            FOR_STATE(s, Rule::ROW_STATES) *row_of(columns[s], number) = state[s];
        }
    }
}

KERNEL(update_rows, UpdateRows) { BY_PIECE_AND_TYPE(update, a, is_half(a.weights)); }
