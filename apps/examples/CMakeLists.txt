# Each example checks its own answer, so it is also a test.
foreach(name reductions variables train_local train_scattered train_default accumulate timing
    kernel task transformer contrastive gru pca unet gpt2 ppo)
  add_executable(example_${name} ${name}.cpp)
  tutti_configure_unoptimised(example_${name})
  target_link_libraries(example_${name} PRIVATE tutti::tutti)
  add_test(NAME example_${name} COMMAND example_${name})
  set_tests_properties(example_${name} PROPERTIES TIMEOUT 600)
endforeach()
