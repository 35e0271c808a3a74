<configuration>
  <property><name>fs.file.impl</name><value>PlainFileSystem</value></property>
  <property><name>io.file.buffer.size</name><value>65536</value></property>
</configuration>
