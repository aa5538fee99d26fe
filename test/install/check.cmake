# Installs the build, moves the prefix, and uses it: as a package, and as a command.
function(run)
  execute_process(COMMAND ${ARGN} WORKING_DIRECTORY ${scratch} COMMAND_ERROR_IS_FATAL ANY)
endfunction()

file(REMOVE_RECURSE ${scratch})
file(MAKE_DIRECTORY ${scratch})
run(${CMAKE_COMMAND} --install ${build} --prefix ${scratch}/installed)
file(RENAME ${scratch}/installed ${scratch}/moved)

run(${CMAKE_COMMAND} -S ${CMAKE_CURRENT_LIST_DIR}/consumer -B consumer -G ${generator}
    -DCMAKE_CXX_COMPILER=${compiler} -DCMAKE_PREFIX_PATH=${scratch}/moved)
run(${CMAKE_COMMAND} --build consumer)
run(${scratch}/consumer/consumer)
run(${scratch}/moved/${bin}/tutti train --model logreg --dataset data.npz --batch-size 2 --validate)
file(REMOVE_RECURSE ${scratch})
