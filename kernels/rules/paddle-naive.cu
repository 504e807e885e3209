// Generated from a traced rule by `cargo xtask ptx`. Do not edit.
struct Rule {
  static constexpr int HYPERS = 3;
  static constexpr int ELEMENT_STATES = 0;
  static constexpr int ROW_STATES = 0;
  template <class Row>
  static __device__ __forceinline__ void update(Row& row, const float* hyper, float* row_state) {
    const auto each0 = [&](float& weight, float g, float* state) {
      const float w = weight;
      const float t0 = __fmul_rn(hyper[0], g);
      const float t1 = __fsub_rn(w, t0);
      const float t2 = hyper[1] < t1 ? t1 : hyper[1];
      const float t3 = t2 < hyper[2] ? t2 : hyper[2];
      weight = t3;
    };
    row.store([&](float& weight, float g, float* state) {
      each0(weight, g, state);
    }, row_state);
  }
};
