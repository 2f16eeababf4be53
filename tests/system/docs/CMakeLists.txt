# tools/dev/lint.sh checks the docs themselves. This tests the checker.
oarlock_test(docs.checker COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/checker.sh ${PROJECT_SOURCE_DIR}/tools/dev/check-docs.py
             QUICK NEEDS Python3_FOUND)
