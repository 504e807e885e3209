// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 2;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float t0 = __fmul_rn(hyper[1], w);
      const float t1 = __fadd_rn(g, t0);
      const float t2 = __fmul_rn(hyper[0], t1);
      const float t3 = __fsub_rn(w, t2);
      weight = t3;
    };
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};
